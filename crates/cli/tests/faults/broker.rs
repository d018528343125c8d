//! A broker that is killed while it puts a revocation in force.

use veilbus_home::Home;
use veilbus_testkit::{contains, files_under, stored};

use crate::{
    collusion::store,
    job::KILLED,
    machine::Trouble,
    site::{Image, Lock, Site},
};

#[test]
fn a_revoked_key_leaves_the_brokers_files_though_a_crash_follows_the_commit() {
    // Each of the pages that the revocation changes takes two writes.
    for spared in (0..).step_by(2) {
        let mut site = Site::serving(Image::new_zone(Lock::Compact));
        let piece = piece_of_key(&site, "carol");
        let is_on_disk = |site: &Site| {
            files_under(&site.zone.path("srv"))
                .iter()
                .any(|file| contains(&std::fs::read(file).unwrap(), &piece))
        };
        assert!(is_on_disk(&site));
        site.machine("srv").arm(Trouble::Kill, spared);
        assert_eq!(site.spawn("hq", "revoke t carol").finish().0.status, 1);
        site.proxy.lead_to(None);
        assert_eq!(site.broker.take().unwrap().finish().0.status, KILLED);
        site.start_broker();
        assert!(site.await_broker());
        if store(&site).query_row("SELECT epoch FROM topics", [], |row| row.get(0)) == Ok(2) {
            return assert!(!is_on_disk(&site));
        }
    }
}

/// From the part that is sealed to the reader.
fn piece_of_key(site: &Site, reader: &str) -> Vec<u8> {
    let id = Home::open(&site.zone.path(reader)).unwrap().identity.id();
    let mut keys = stored::issued_keys(&site.zone.path("srv")).into_iter();
    let issued = keys.find(|issued| issued.holder.reader.is_some_and(|(it, _)| it == id)).unwrap();
    issued.key.signed[300..324].to_vec()
}
