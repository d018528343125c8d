//! Showing what the authority has signed, and how the broker differs from that.

use std::path::Path;

use clap::Args;
use veilbus_authority::{Authority, Lookout, Standing};
use veilbus_envelope::{Name, Result, ledger::Ledger};
use veilbus_home::Home;

use super::Route;
use crate::{
    listing::Style,
    report::{fail_with_first, say},
};

/// The options of a list.
#[derive(Args)]
pub struct View {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    route: Route,
}

impl View {
    pub async fn list(self, home: &Path, list: impl FnOnce(&Ledger, Style) -> Result<()>) -> Result<()> {
        self.route.show(Home::open(home)?, None, |ledger| list(ledger, self.style)).await
    }
}

impl Route {
    /// Prints a ledger that has caught up with the broker. With a `topic`, it has no other.
    pub async fn show(
        self,
        home: Home,
        topic: Option<&Name>,
        print: impl FnOnce(&Ledger) -> Result<()>,
    ) -> Result<()> {
        let lookout = Lookout::new(home.identity.clone(), self.broker);
        let mut authority = Authority::open_for(home, topic)?;
        let standing = lookout.compare(&mut authority).await?;
        let printed = print(authority.ledger());
        qualify(&standing).and(printed)
    }
}

/// Says what a listing may lack, or show too early. It fails if the broker has statements that the listing lacks.
pub fn qualify(standing: &Standing) -> Result<()> {
    if let Some(away) = &standing.away {
        say(format_args!("warning: this is what this home knows, and the broker may know more: {away}"));
    }
    if let Some(unpushed) = &standing.unpushed {
        say(format_args!("warning: {unpushed}"));
    }
    fail_with_first(&standing.outdated)
        .map_err(|cause| cause.during("this leaves out statements that the broker has"))
}
