//! Listings of a zone, from the authority's home or a member's.

mod access;
mod audit;
mod audit_event;
mod chain_reader;
pub(crate) mod history;
mod in_force;
mod link_state;
mod links;
mod losses;
mod overview;
mod read_span;
mod requests;
mod standing;
mod timestamp;
mod topics;
mod viewer;
mod zone;

pub use access::{Access, AccessSource, HolderKind, Unconfirmed};
pub use audit::{AuditEntry, AuditFilter};
pub use audit_event::{AuditEvent, ReadLimit};
pub use link_state::LinkState;
pub use links::{Direction, LinkInfo};
pub use losses::Loss;
pub use overview::Overview;
pub use read_span::ReadSpan;
pub use requests::{RequestInfo, RequestState};
pub use standing::{Listing, Standing, Unpushed};
pub use timestamp::Timestamp;
pub use topics::{AggregateInfo, Subscriber, TeamRights, TopicDetails, TopicInfo};
pub use viewer::Viewer;
pub use zone::{BrokerEntry, InvitationInfo, MemberInfo, TeamInfo};
