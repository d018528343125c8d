//! The public items that both schemes have. Each gets types of its own, so that they cannot be mixed up.

/// Defines `SecretKey`, `PublicKey`, `ReKey` and `RelinKey` for the `Params` in scope, whose `spec` has the
/// gadgets `rekey` and `relin`. It also imports what they need.
macro_rules! key_types {
    () => {
        use rand_core::CryptoRng;
        use $crate::{
            Error,
            leveled::{Public, Rows, Secret, SwitchKey},
            seed::draw_seed,
            wire::Kind,
        };
        use zeroize::Zeroizing;

        /// Decrypts, and makes the other keys. It is wiped on drop and left out of `Debug`.
        #[derive(Clone)]
        pub struct SecretKey {
            pub(super) params: Params,
            pub(super) secret: Secret,
        }

        /// Encrypts, and prepares ciphertexts for re-encryption.
        #[derive(Clone)]
        pub struct PublicKey {
            pub(super) params: Params,
            pub(super) public: Public,
        }

        /// Re-encrypts from a source key to a target key at any hop, and opens nothing by itself.
        ///
        /// With the target's secret key it gives away the source's, so keep it from the target.
        #[derive(Clone)]
        pub struct ReKey {
            pub(super) params: Params,
            pub(super) key: SwitchKey,
        }

        /// Turns a product back into an ordinary ciphertext. It is an encryption of `s²` under `s`.
        #[derive(Clone)]
        pub struct RelinKey {
            pub(super) params: Params,
            pub(super) key: SwitchKey,
        }

        impl SecretKey {
            /// A new key.
            pub fn generate(params: &Params, rng: &mut impl CryptoRng) -> Self {
                Self::from_seed(params, &draw_seed(rng))
            }

            /// The key for a secret, uniformly random seed. Every release derives the same one, and one seed
            /// gives unrelated keys in different parameter sets.
            pub fn from_seed(params: &Params, seed: &[u8; 32]) -> Self {
                Self { params: params.clone(), secret: Secret::from_seed(params.chain(), seed) }
            }

            /// A header and the seed.
            pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
                self.secret.to_bytes(self.params.chain())
            }

            /// Reads what [`Self::to_bytes`] wrote under `params`.
            pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
                Ok(Self { params: params.clone(), secret: Secret::from_bytes(params.chain(), bytes)? })
            }

            /// The matching public key, which is the same every time.
            pub fn public_key(&self) -> PublicKey {
                PublicKey { params: self.params.clone(), public: self.secret.public(self.params.chain()) }
            }

            /// Makes the key that re-encrypts from this key to `target`.
            pub fn rekey(&self, target: &PublicKey, rng: &mut impl CryptoRng) -> Result<ReKey, Error> {
                let params = &self.params;
                params.check_same(&target.params)?;
                let (chain, gadget) = (params.chain(), params.spec().rekey);
                let key = SwitchKey::to_public(chain, gadget, &self.secret, &target.public, rng);
                Ok(ReKey { params: params.clone(), key })
            }

            fn encrypt_square(&self, rng: &mut impl CryptoRng) -> RelinKey {
                let (params, square) = (&self.params, &self.secret.s * &self.secret.s);
                let key =
                    SwitchKey::to_secret(params.chain(), params.spec().relin, &square, &self.secret, rng);
                RelinKey { params: params.clone(), key }
            }
        }

        impl PublicKey {
            /// A header, the seed of `a`, and `b`.
            pub fn to_bytes(&self) -> Vec<u8> {
                self.public.to_bytes(self.params.chain())
            }

            /// Reads what [`Self::to_bytes`] wrote under `params`.
            pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
                Ok(Self { params: params.clone(), public: Public::from_bytes(params.chain(), bytes)? })
            }
        }

        impl ReKey {
            /// A header, and two polynomials for each digit.
            pub fn to_bytes(&self) -> Vec<u8> {
                self.key.to_bytes(self.params.chain(), Kind::ReKey)
            }

            /// Reads what [`Self::to_bytes`] wrote under `params`.
            pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
                let mut reader = params.chain().open(bytes, Kind::ReKey)?;
                let key = SwitchKey::read(&mut reader, params.chain(), params.spec().rekey, Rows::Public)?;
                reader.finish().map(|()| Self { params: params.clone(), key })
            }
        }

        impl RelinKey {
            /// A header, a seed, and a polynomial for each digit.
            pub fn to_bytes(&self) -> Vec<u8> {
                self.key.to_bytes(self.params.chain(), Kind::RelinKey)
            }

            /// Reads what [`Self::to_bytes`] wrote under `params`.
            pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
                let mut reader = params.chain().open(bytes, Kind::RelinKey)?;
                let key = SwitchKey::read(&mut reader, params.chain(), params.spec().relin, Rows::Secret)?;
                reader.finish().map(|()| Self { params: params.clone(), key })
            }
        }

        $crate::leveled::debug_params_only!(SecretKey, PublicKey, ReKey, RelinKey);
    };
}
pub(crate) use key_types;

/// Makes the `Params` in scope equal when their stored forms are, and shown by their name.
macro_rules! params_traits {
    () => {
        impl Params {
            pub(super) fn check_same(&self, other: &Self) -> Result<(), $crate::Error> {
                if self == other { Ok(()) } else { Err($crate::Error::ParamsMismatch) }
            }
        }

        impl PartialEq for Params {
            fn eq(&self, other: &Self) -> bool {
                self.chain().descriptor == other.chain().descriptor
            }
        }

        impl Eq for Params {}

        impl std::fmt::Debug for Params {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "Params({self})")
            }
        }
    };
}
pub(crate) use params_traits;

/// Implements `Debug` to show an object's parameter set and nothing else.
macro_rules! debug_params_only {
    ($($object:ident),*) => {$(
        impl std::fmt::Debug for $object {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($object)).field("params", &self.params).finish_non_exhaustive()
            }
        }
    )*};
}
pub(crate) use debug_params_only;
