//! Standard output that is a file on a failing disk.

use std::collections::BTreeSet;

use crate::{
    job::KILLED,
    machine::Trouble,
    site::{Image, Lock, Site},
};

#[test]
fn a_cursor_never_passes_a_message_that_a_power_cut_or_a_full_disk_takes_from_the_output() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    site.ok("alice", "pub t one");
    site.ok("alice", "pub t two");
    site.ok("bob", "sub t --no-follow");
    let machine = site.machine("bob");
    for trouble in [Trouble::LostOutput, Trouble::Full] {
        for spared in 0.. {
            let words = format!("sub t --no-follow --durable {trouble:?}-{spared}");
            machine.arm(trouble, spared);
            let (exit, lines) = site.spawn("bob", &words).finish();
            machine.mend();
            assert!(
                exit.status == 0 || machine.has_struck() && [1, KILLED].contains(&exit.status),
                "{exit:?}"
            );
            let mut read: BTreeSet<_> =
                lines.into_iter().map(|line| String::from_utf8(line).unwrap()).collect();
            read.extend(site.ok("bob", &words));
            assert_eq!(Vec::from_iter(read), ["one", "two"], "{words}");
            if !machine.has_struck() {
                break;
            }
        }
    }
}

#[test]
fn what_a_command_wrote_to_a_file_is_durable_when_it_ends_well() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    site.ok("alice", "pub t one");
    site.machine("bob").arm(Trouble::LostOutput, i64::MAX as u64);
    assert_eq!(site.ok("bob", "sub t --no-follow"), ["one"]);
}
