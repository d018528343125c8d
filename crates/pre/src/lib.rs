//! Lattice proxy re-encryption.
