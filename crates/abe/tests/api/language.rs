//! Schemas and policies.

use veilbus_abe::policy::{Policy, Schema, Value};

use crate::{
    random::{self, Record},
    rng,
};

fn hospital() -> Schema {
    Schema::parse(["dept=cardiology,oncology,surgery", "urgent", "level=0..5"]).unwrap()
}

fn parse(text: &str) -> Policy {
    Policy::parse(&hospital(), text).unwrap()
}

fn flags() -> Schema {
    Schema::parse((0..64).map(|i| format!("f{i}"))).unwrap()
}

#[test]
fn random_policies_mean_what_they_say_before_and_after_compiling() {
    let (schema, mut rng) = (random::schema(), rng(1));
    for depth in (0..4).cycle().take(400) {
        let (text, meaning) = random::policy(&mut rng, depth);
        let policy = Policy::parse(&schema, &text).unwrap();
        let program = policy.program().unwrap();
        assert!(program.steps() <= schema.bits() as usize, "{text}");
        for record in (0..200).map(|_| Record::draw(&mut rng)) {
            let (bits, expected) = (record.bits(&schema), meaning(&record));
            assert_eq!(
                (policy.allows(bits), program.allows(bits)),
                (expected, expected),
                "{text}: {record:?}"
            );
        }
    }
}

#[test]
fn spellings_of_one_policy_are_equivalent() {
    for (a, b) in [
        ("not urgent and level=1 or dept=surgery", "((not urgent) and level=1) or dept=surgery"),
        ("dept=surgery or urgent and level=1", "dept=surgery or (urgent and level=1)"),
        ("DEPT == 'Cardiology'\r\n\tAND Not Urgent", "dept=\"cardiology\" and urgent=no"),
        ("level < 100 and level >= -3", "true"),
        ("level in (0..2, 3, 4..5)", "TRUE"),
        ("not dept in (cardiology, oncology)", "dept=surgery"),
        ("level > 5 or (urgent and not urgent)", "false"),
        ("2 of (urgent, level=1, level=2)", "urgent and level in (1, 2)"),
    ] {
        assert!(parse(a).implies(&parse(b)) && parse(b).implies(&parse(a)), "{a}");
    }
    assert!(parse("level<2").implies(&parse("level<3")) && !parse("level<3").implies(&parse("level<2")));
    let either = Policy::any([&parse("urgent"), &parse(" level<2 \n")]);
    assert_eq!(either.to_string(), "(urgent) or (level<2)");
    assert_eq!(either.program(), parse("urgent or level<2").program());
    assert_eq!(Policy::any([&parse("      urgent"), &parse("level<2")]).program(), either.program());
}

#[test]
fn a_mistake_has_its_position_and_a_hint() {
    let deep = format!("{}urgent", "(".repeat(5000));
    let long = "urgent or ".repeat(2000);
    for (text, column, cause, hint) in [
        ("", 1, "it ends where a condition", "`true` allows all"),
        ("urgent and dpet=surgery", 12, "no attribute `dpet`", "did you mean `dept`?"),
        ("ward=3", 1, "no attribute `ward`", "dept, urgent, level"),
        ("dept=surgery or oncology", 17, "no attribute `oncology`", "`dept=oncology`"),
        ("dept=cardiolgy", 6, "no value of `dept`", "did you mean `cardiology`?"),
        ("dept", 1, "needs a value", "cardiology, oncology, surgery"),
        ("level=6", 7, "no value of `level`", "from 0 to 5"),
        ("level<=high", 8, "a whole number", "such as"),
        ("level<2.5", 7, "a whole number", "such as"),
        ("level<", 7, "it ends where a value", "level<=2"),
        ("level in (3..1)", 11, "backwards", "lower end"),
        ("dept<surgery", 5, "needs a range", "`in (a, b)`"),
        ("dept=surgery,oncology", 13, "`,` stands", "`in (a, b)`"),
        ("dept in surgery", 9, "`(` should be", "parentheses"),
        ("dept in ()", 10, "a value should be", "dept=cardiology"),
        ("urgent && level=1", 8, "`&`", "`and`"),
        ("!urgent", 1, "`!`", "`not`"),
        ("level ≤ 2", 7, "`≤`", "`<=`"),
        ("level => 2", 7, "`=>`", "`>=`"),
        ("urgent level=1", 8, "`and` or `or` should be", "join"),
        ("urgent and", 11, "it ends where a condition", "like"),
        ("urgent and (level=1 or urgent", 30, "it ends", "position 12 is still open"),
        ("urgent)", 7, "closes nothing", "remove"),
        ("3 of (urgent, level=1)", 1, "from 1 to 2", "at least two"),
        ("dept='surgery", 6, "not closed", "no quotes"),
        ("urgent \u{1b}[2J", 8, "`\\u{1b}`", "letters"),
        (&deep, 65, "nested more than 64", "parentheses"),
        (&long, 16385, "limit of 16384 bytes", "ranges"),
    ] {
        let mistake = Policy::parse(&hospital(), text).unwrap_err();
        let found = format!("{mistake}; {}", mistake.hint());
        assert_eq!(mistake.column(), Some(column), "{found}");
        assert!(mistake.to_string().contains(cause) && mistake.hint().contains(hint), "{found}");
    }
}

#[test]
fn long_policies_compile_to_short_paths() {
    let schema = Schema::parse(["site=0..999", "age=0..120", "id=0..4294967295"]).unwrap();
    let clauses: Vec<_> = (0..40).map(|i| format!("site={} and age>={}", 17 * i, 2 * i + 1)).collect();
    assert!(Policy::parse(&schema, &clauses.join(" or ")).unwrap().program().unwrap().steps() <= 17);
    let names: Vec<_> = (0..64).map(|i| format!("f{i}")).collect();
    let majority =
        Policy::parse(&flags(), &format!("32 of ({})", names.join(","))).unwrap().program().unwrap();
    assert!(majority.allows(u64::MAX << 32) && !majority.allows(u64::MAX << 33));
}

/// Every flag is named once before the pairs, in an order that makes their diagram exponential.
fn tangled(rounds: usize) -> Policy {
    let all: Vec<_> = (0..32).map(|i| format!("f{i}")).collect();
    let pairs =
        |round: usize| (0..16).map(|i| format!("f{i} and f{}", 16 + (i + round) % 16)).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..rounds).map(|round| format!("({})", pairs(round).join(" or "))).collect();
    Policy::parse(&flags(), &format!("({}) and {}", all.join(" or "), rounds.join(" and "))).unwrap()
}

#[test]
fn a_policy_with_no_small_diagram_is_taken_as_written_until_it_is_too_long() {
    let (policy, mut rng) = (tangled(3), rng(2));
    let program = policy.program().unwrap();
    assert_eq!(program.steps(), 128);
    for _ in 0..1000 {
        let bits = rand::RngExt::random::<u64>(&mut rng) & rand::RngExt::random::<u64>(&mut rng);
        assert_eq!(program.allows(bits), policy.allows(bits));
    }
    let (too_long, mistake) = (tangled(4), tangled(4).program().unwrap_err());
    assert!(mistake.to_string().contains("too long for the noise budget: it can take 160 steps"));
    assert!(too_long.to_string()[mistake.column().unwrap() - 1..].starts_with("f0 and f19"));
    assert!(mistake.hint().contains("fewer times"));
}

#[test]
fn a_policy_that_explodes_is_refused() {
    let nested = (0..20)
        .fold("f0".to_owned(), |inner, i| format!("3 of (f{i}, f{}, {inner}, f{}, f63)", i + 20, i + 40));
    let mistake = Policy::parse(&flags(), &nested).unwrap().program().unwrap_err();
    assert!(mistake.to_string().contains("too large") && mistake.column().is_some());
}

#[test]
fn values_are_encoded_from_the_lowest_bits_and_decoded_again() {
    let schema = Schema::parse([" dept = cardiology, oncology ,surgery,", "urgent", "heat=-2..+3"]).unwrap();
    assert_eq!(schema.to_string(), "dept=cardiology,oncology,surgery urgent heat=-2..3");
    assert_eq!((schema.bits(), Schema::parse(schema.definitions()).as_ref()), (6, Ok(&schema)));
    assert_eq!(schema.encode([("Heat", "3"), ("dept", " SURGERY")]), Ok(5 << 3 | 2));
    let values = [Value::Choice("oncology".into()), Value::Flag(true), Value::Integer(-2)];
    assert!(schema.decode(0b101).unwrap().into_iter().map(|(_, value)| value).eq(values));
    assert_eq!([3, 6 << 3, 1 << 6].map(|bits| schema.decode(bits)), [None, None, None]);

    for (range, value) in [
        ("0..18446744073709551615", u64::MAX.to_string()),
        ("-9223372036854775808..9223372036854775807", i64::MAX.to_string()),
    ] {
        let widest = Schema::parse([format!("id={range}")]).unwrap();
        assert_eq!(widest.encode([("id", &*value)]), Ok(u64::MAX));
        assert_eq!(widest.decode(u64::MAX).unwrap()[0].1.to_string(), value);
        let program = Policy::parse(&widest, &format!("id >= {value}")).unwrap().program().unwrap();
        assert!(program.allows(u64::MAX) && !program.allows(u64::MAX - 1));
    }
}

#[test]
fn bad_definitions_and_values_are_refused_with_their_cause() {
    let cases: [(&[&str], &str); 12] = [
        (&[], "no attribute"),
        (&["a", "A"], "defined twice"),
        (&["and"], "meaning in policies"),
        (&["2"], "meaning in policies"),
        (&["a b"], "letters"),
        (&["a=x"], "two values"),
        (&["a=3..3"], "two values"),
        (&["a=x,X"], "twice"),
        (&["a=ΟΔΟΣ,οδοσ"], "twice"),
        (&["a=7..0"], "no range"),
        (&["a=x;y"], "letters"),
        (&["a=0..18446744073709551615", "b"], "65 bits"),
    ];
    for (definitions, cause) in cases {
        assert!(Schema::parse(definitions).unwrap_err().to_string().contains(cause), "{definitions:?}");
    }
    let cases: [(&[(&str, &str)], &str); 4] = [
        (&[("dept", "surgery")], "`level` needs a value"),
        (&[("level", "1"), ("LEVEL", "1")], "given twice"),
        (&[("urgent", "maybe")], "no value of `urgent`"),
        (&[("ward", "1")], "no attribute `ward`"),
    ];
    for (values, cause) in cases {
        assert!(hospital().encode(values.iter().copied()).unwrap_err().to_string().contains(cause));
    }
}
