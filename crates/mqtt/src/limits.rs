//! The bounds on what clients can make the gateway hold. `docs/operating/mqtt-gateway.md` lists them.

pub const PACKET_BYTES_MAX: u32 = 16 << 20;
/// Anyone can send this much before giving a password.
pub const CONNECT_BYTES_MAX: u32 = 256 << 10;
/// Sessions count whether or not they are connected.
pub const SESSIONS_MAX: usize = 10_000;
pub const CLIENT_ID_BYTES_MAX: usize = 256;

/// The subscriptions of one session.
pub const SUBSCRIPTIONS_MAX: usize = 10_000;

/// What waits in memory for one client, and for all of them. A client that is further behind reads from the log.
pub const QUEUE_BYTES_MAX: usize = 4 << 20;
pub const ALL_QUEUES_BYTES_MAX: usize = 128 << 20;
/// The logs that are read at once for clients that are behind.
pub const REPLAYS_MAX: usize = 8;
/// Deliveries that one client has not acknowledged, unless it asks for fewer.
pub const IN_FLIGHT_MAX: u16 = 1024;
pub const IN_FLIGHT_BYTES_MAX: usize = 16 << 20;

/// The gateway's Receive Maximum. It reads no more from a client while it owes it more answers than this.
pub const RECEIVE_MAX: u16 = 8192;
/// What is read ahead of a packet that waits for the broker, to find the pings behind it.
pub const READ_AHEAD_BYTES_MAX: usize = 1 << 20;
/// What waits for the broker on one topic, and on all of them.
pub const LANE_BYTES_MAX: usize = 16 << 20;
pub const OUTBOX_BYTES_MAX: usize = 64 << 20;
/// The topics for which the broker has yet to confirm the right to publish.
pub const OPENING_LANES_MAX: usize = 1024;

pub const RETAINED_MESSAGES_MAX: usize = 100_000;
pub const RETAINED_BYTES_MAX: usize = 64 << 20;
