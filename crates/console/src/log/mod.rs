//! Reading a topic's log: its pages, its feed, and the payloads of its messages.

mod cursor;
mod downloads;
mod entry;
mod feed;
mod holes;
mod lines;
mod page;
mod room;
mod search;
mod window;

use hyper::body::Incoming;
use veilbus_client::Client;
use veilbus_envelope::Result;

use self::downloads::Downloads;
pub use self::window::WindowJson;
use crate::http::{self, Response, json, read};

pub struct Logs {
    client: Client,
    downloads: Downloads,
}

impl Logs {
    pub fn new(client: Client) -> Self {
        Self { client, downloads: Downloads::default() }
    }

    /// Answers a call of `/api/log/ROUTE`.
    pub async fn answer(&self, route: &str, body: Incoming) -> Result<Response> {
        Ok(match route {
            "page" => page::open(&self.client, read(body).await?)?,
            "feed" => feed::open(&self.client, read(body).await?)?,
            "download" => json(&self.downloads.offer(&self.client, read(body).await?).await?),
            "progress" => json(&self.downloads.progress(&read::<String>(body).await?)?),
            _ => return Err(http::no_such_page()),
        })
    }

    /// Answers the browser's downloader, which shows a ticket in place of the token.
    pub fn download(&self, ticket: &str) -> Result<Response> {
        self.downloads.redeem(ticket)
    }
}
