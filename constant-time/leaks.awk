# Reads public.txt and then valgrind's log. Prints each report that public.txt does not cover, and fails if there is one.
#
# A report belongs to the innermost line of this repository in its stack, so an entry never covers a function of ours
# that its line calls. Valgrind's own suppressions cannot say that.

FILENAME == ARGV[1] {
    if (NF == 0 || $1 == "#") next
    file = $1; code = $0; sub(/^[^ ]+ +/, "", code)
    number = 0; matches = 0
    while ((getline source < file) > 0) {
        number++
        if (index(source, code)) { public[file ":" number] = 1; matches++ }
    }
    close(file)
    if (matches != 1) { print file " has " matches " lines with: " code; failed = 1 }
    next
}

{ sub(/^==[0-9]+== ?/, "") }
NF == 0 { judge(); next }
{ report = report $0 "\n" }
/^Conditional jump or move depends/ { is_branch = 1 }
/^ +at 0x/ { has_stack = 1 }
!place && match($0, /\((crates|constant-time)\/[^()]+\)$/) { place = substr($0, RSTART + 1, RLENGTH - 2) }

END { judge(); exit failed }

function judge() {
    if (has_stack && !(is_branch && place in public)) {
        print (is_branch ? "secret branch" : "secret address or other fault") " at " place ":\n" report
        failed = 1
    }
    report = place = ""; is_branch = has_stack = 0
}
