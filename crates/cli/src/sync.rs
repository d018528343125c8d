//! `veilbus sync`: carrying what the authority signed to a broker or a member.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use clap::Args;
use veilbus_authority::{Authority, SyncFileOptions};
use veilbus_envelope::{
    Name, Result,
    codec::{self, Kind},
    error,
    identity::Role,
};
use veilbus_home::{Home, files::SECRET_MODE, outfile::Outfile};

use crate::{
    Reach,
    admin::{Route, announce},
    import,
    report::{fail_with_first, say},
};

#[derive(Args)]
#[command(group(clap::ArgGroup::new("file").args(["out", "input", "zone"])))]
pub struct Sync {
    /// In the authority's home: write the changes to a file, to carry across an air gap. In a restored broker's
    /// home: write its report for `--restored`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// With `--out`: write just what this member needs to seal and open with no broker
    #[arg(long = "for", value_name = "MEMBER", requires = "out")]
    member: Option<Name>,
    /// With `--out`: add the topic's keys from this epoch on, when `--in` has asked for them; may repeat
    #[arg(long, value_name = "TOPIC:EPOCH", value_parser = topic_and_epoch, requires = "out", conflicts_with = "member")]
    keys_from: Vec<(Name, u64)>,
    /// With `--out`: sign the new generations that a restored broker's report asks for
    #[arg(long, value_name = "FILE", requires = "out", conflicts_with = "member")]
    restored: Option<PathBuf>,
    /// Put such a file in force: in the member's home that it is for, or else in any home that reaches the broker
    #[arg(long = "in", value_name = "FILE")]
    input: Option<PathBuf>,
    /// In a member's home: learn new addresses and removed brokers from a newer zone.pub
    #[arg(long, value_name = "ZONE.PUB")]
    zone: Option<PathBuf>,
    #[command(flatten)]
    route: Route,
}

fn topic_and_epoch(text: &str) -> Result<(Name, u64)> {
    let parts = text.rsplit_once(':').and_then(|(topic, epoch)| Some((topic, epoch.parse().ok()?)));
    let (topic, epoch) = parts.ok_or_else(|| error!(Invalid, "write TOPIC:EPOCH, as in vitals:3"))?;
    Ok((topic.parse()?, epoch))
}

fn is_restore_report(mut file: File) -> bool {
    let mut start = [0; 2];
    file.read_exact(&mut start).is_ok() && start == [codec::VERSION, Kind::RestoreReport as u8]
}

impl Sync {
    pub async fn run(self, home: &Path) -> Result<()> {
        let home = Home::open(home)?;
        if let Some(file) = &self.out
            && home.identity.role() == Role::Broker
        {
            self.report_restore(&home, file).await
        } else if let Some(file) = &self.out {
            self.export(&self.route.apply(Authority::from_home(home)?)?, file).await
        } else if let Some(file) = &self.input {
            import::sync_file(home, file, self.route.broker).await
        } else if let Some(file) = &self.zone {
            import::zone_file(home, file)
        } else if home.identity.role() == Role::Member {
            Reach::impatient(self.route.broker).client(&home.path)?.sync().await?;
            say("this home is up to date");
            Ok(())
        } else {
            announce(self.route.apply(Authority::from_home(home)?)?.sync().await?)
        }
    }

    async fn report_restore(&self, home: &Home, file: &Path) -> Result<()> {
        let Some(report) = veilbus_broker::restore_report(home, self.route.broker.as_ref()).await? else {
            return Err(error!(Denied, "this is a broker's home, and its store has no restore to report")
                .with_hint("a sync file is written in the authority's home; name that with `--home DIR`"));
        };
        Outfile::replacing(file, SECRET_MODE, is_restore_report)?.finish_with(&codec::encode(&report))?;
        say(format_args!("wrote {}", file.display()));
        say("next: run `veilbus sync --restored FILE --out CHANGES` in the authority's home");
        Ok(())
    }

    async fn export(&self, authority: &Authority, file: &Path) -> Result<()> {
        let mut options = SyncFileOptions::new();
        if let Some(member) = &self.member {
            options = options.member(member.to_string());
        }
        for (topic, epoch) in &self.keys_from {
            options = options.keys_from(topic.to_string(), *epoch);
        }
        if let Some(report) = &self.restored {
            options = options.restore_report(report);
        }
        let written = authority.write_sync_file(file, options).await?;
        say(format_args!("wrote {}", file.display()));
        match &self.member {
            Some(member) => say(format_args!("next: run `veilbus sync --in FILE` in {member}'s home")),
            None => say("next: run `veilbus sync --in FILE` in the broker's home; guard the file like that \
                         folder, and then delete it"),
        }
        fail_with_first(&written.missing_keys)
    }
}
