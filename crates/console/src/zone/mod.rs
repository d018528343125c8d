//! What the pages show of the zone. All of it comes from the [`Monitor`]'s last look, so no page waits for a broker.

mod access;
mod audit;
mod contact;
mod list;
mod losses;
mod marks;
mod members;
mod monitor;
mod owner;
mod requests;
mod status;
mod topics;
mod troubles;

use hyper::body::Incoming;
use veilbus_envelope::{Name, Result};

use self::list::Query;
pub use self::monitor::Monitor;
use crate::{
    State,
    http::{self, Response, json, read},
};

/// Answers a call of `/api/zone/ROUTE`.
pub async fn answer(state: &State, route: &str, body: Incoming) -> Result<Response> {
    let State { monitor, client, .. } = state;
    let snapshot = monitor.snapshot().await?;
    let overview = &snapshot.overview;
    let owner = &monitor.owner;
    Ok(match route {
        "status" => json(&status::status(state, &snapshot)),
        "dismiss" => json(&monitor.losses.dismiss(read(body).await?)?),
        "topics" => json(&topics::list(owner, overview, &read(body).await?)),
        "topic" => json(&topics::one(owner, overview, &read::<String>(body).await?)),
        "audit" => json(&audit::list(overview, &read(body).await?)),
        "requests" => json(&requests::list(owner, overview, &read(body).await?)),
        "ask" => json(&monitor.after(requests::ask(client, read(body).await?)).await?),
        "withdraw" => json(&monitor.after(client.withdraw_request(&read::<String>(body).await?)).await?),
        _ => {
            owner.check_authority()?;
            match route {
                "access" => json(&access::list(overview, &read(body).await?)),
                "behind" => {
                    json(&monitor.publishers_behind(snapshot.clone(), read::<Name>(body).await?).await?)
                }
                "members" => json(&members::members(overview, &read(body).await?)),
                "member" => json(&members::member(overview, &read::<String>(body).await?)),
                "teams" => json(&members::teams(overview, &read(body).await?)),
                "invitations" => json(&members::invitations(overview, &read(body).await?)),
                "links" => json(&topics::links(overview, &read::<Query>(body).await?)),
                _ => return Err(http::no_such_page()),
            }
        }
    })
}
