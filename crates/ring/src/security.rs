//! The limits of Albrecht et al., "Homomorphic Encryption Standard", for ternary secrets.

/// A level of the Homomorphic Encryption Standard's post-quantum table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Security {
    /// 128 bits.
    Bits128,
    /// 192 bits.
    Bits192,
    /// 256 bits.
    Bits256,
}

impl Security {
    const ALL: [Self; 3] = [Self::Bits128, Self::Bits192, Self::Bits256];

    /// The level with this number of bits, if there is one.
    pub fn from_bits(bits: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|level| level.bits() == bits)
    }

    /// 128, 192 or 256.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bits128 => 128,
            Self::Bits192 => 192,
            Self::Bits256 => 256,
        }
    }

    /// The highest level that a ring reaches.
    pub fn of(degree: usize, log2_modulus: f64) -> Option<Self> {
        Self::ALL.into_iter().rfind(|level| log2_modulus <= f64::from(level.modulus_bits_max(degree)))
    }

    /// The widest modulus allowed at a power-of-two degree; zero outside the table.
    pub fn modulus_bits_max(self, degree: usize) -> u32 {
        let from_degree_1024 = match self {
            Self::Bits128 => [25, 51, 101, 202, 411, 827],
            Self::Bits192 => [17, 35, 70, 141, 284, 571],
            Self::Bits256 => [13, 27, 54, 109, 220, 443],
        };
        (degree / 1024).checked_ilog2().and_then(|i| from_degree_1024.get(i as usize)).map_or(0, |&bits| bits)
    }
}
