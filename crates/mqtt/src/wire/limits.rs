//! The packet layer's own bounds. `docs/internals/mqtt-conformance.md` lists them.

/// The aliases that a client may define. Each holds a name of up to 64 KiB.
pub const INCOMING_ALIASES_MAX: u16 = 64;
/// The aliases that the gateway defines for one client, unless it offers fewer.
pub const OUTGOING_ALIASES_MAX: u16 = 128;
/// A longer name is always sent in full.
pub const ALIASED_NAME_BYTES_MAX: usize = 256;

/// The user properties, or the filters, of one packet. Each takes about ten times its least size once decoded.
pub const ITEMS_MAX: usize = 16_384;
/// A longer reason string is cut.
pub const REASON_BYTES_MAX: usize = 1024;

/// A client must accept packets of this size, which leaves room for a successful CONNACK.
pub const CONNACK_BYTES_MAX: usize = 30;
/// A CONNACK that assigns a client identifier may be longer by this much.
pub const ASSIGNED_ID_BYTES_MAX: usize = 40;
