//! What an authority does on the pages. All of it goes through the admin SDK.

mod action;
mod cards;
mod jobs;
mod names;
mod terms;
mod topic_form;

use std::{fs, sync::Arc};

use hyper::body::Incoming;
use veilbus_envelope::Result;
use veilbus_home::files::unreadable;

pub use self::jobs::{JobView, Jobs};
use crate::{
    State,
    http::{self, Response, json, read},
};

/// Answers a call of `/api/admin/ROUTE`.
pub async fn answer(state: &Arc<State>, route: &str, body: Incoming) -> Result<Response> {
    let authority = state.authority.clone()?;
    Ok(match route {
        "act" => json(&jobs::run(state.clone(), authority, read(body).await?).await?),
        "dismiss" => {
            state.jobs.dismiss(&read::<String>(body).await?);
            json(&())
        }
        "card" => json(&cards::inspect(&state.monitor.snapshot().await?.overview, read(body).await?)?),
        "zone-file" => {
            let path = authority.zone_file();
            json(&fs::read_to_string(&path).map_err(|cause| unreadable(&path, cause))?)
        }
        _ => return Err(http::no_such_page()),
    })
}
