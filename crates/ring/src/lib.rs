//! Arithmetic in power-of-two cyclotomic rings.
