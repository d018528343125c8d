//! The actions that are under way, and the outcomes that the operator has yet to see.
//!
//! An action goes on when its dialog is closed or its page is left, and its outcome waits here until a page has shown
//! it. Actions run side by side, so none holds up a revocation.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::watch;
use veilbus_authority::{Authority, Event, Invitation, Outcome, Status};
use veilbus_envelope::{Context, Result, error};
use zeroize::Zeroizing;

use super::action::Action;
use crate::{State, http::Failure, off_thread::off_thread};

/// The limit on jobs that have not been dismissed.
const JOBS_MAX: usize = 200;

#[derive(Default)]
pub struct Jobs(watch::Sender<Vec<JobView>>);

#[derive(Deserialize)]
pub struct Order {
    /// The page draws this, so a call that is repeated starts nothing new.
    id: String,
    title: String,
    action: Action,
}

#[derive(Clone, Serialize)]
pub struct JobView {
    id: String,
    title: String,
    state: JobState,
    /// The warnings so far, and then what was done.
    lines: Vec<String>,
    failure: Option<Failure>,
    /// An invitation's token.
    #[serde(serialize_with = "reveal")]
    token: Option<Zeroizing<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum JobState {
    Running,
    InForce,
    /// The change was saved, and was not in force when the job ended.
    Saved,
    Failed,
}

/// Starts the job unless it is known, and returns it once it has ended.
pub async fn run(
    state: Arc<State>,
    authority: Authority,
    Order { id, title, mut action }: Order,
) -> Result<JobView> {
    action.correct_names(&state.monitor.snapshot().await?.overview.ledger)?;
    if state.jobs.add(&id, title)? {
        tokio::spawn(carry_out(state.clone(), authority, id.clone(), action));
    }
    let is_it = |job: &&JobView| job.id == id;
    let mut jobs = state.jobs.0.subscribe();
    let has_ended =
        |jobs: &Vec<JobView>| jobs.iter().find(is_it).is_none_or(|job| job.state != JobState::Running);
    let jobs = jobs.wait_for(has_ended).await.context("the console is stopping")?;
    jobs.iter().find(is_it).cloned().ok_or_else(|| error!(Gone, "another tab has shown how this ended"))
}

async fn carry_out(state: Arc<State>, authority: Authority, id: String, action: Action) {
    let job = Job { state: state.clone(), id };
    let observed = job.clone();
    let authority =
        authority.unless_absent(state.monitor.absence()).on_event(move |event| observed.note(&event));
    let kept = job.clone();
    let keep = move |invitation: &Invitation| kept.change(|view| view.token = Some(invitation.token.clone()));
    let work = off_thread(async move { action.carry_out(&authority, keep).await });
    let outcome = state.monitor.after(work).await;
    job.change(|view| view.end(outcome));
}

/// A handle by which a running action reports.
#[derive(Clone)]
struct Job {
    state: Arc<State>,
    id: String,
}

impl Job {
    fn note(&self, event: &Event) {
        self.change(|view| view.lines.push(event.to_string()));
    }

    fn change(&self, change: impl FnOnce(&mut JobView)) {
        self.state.jobs.0.send_modify(|jobs| {
            if let Some(view) = jobs.iter_mut().find(|view| view.id == self.id) {
                change(view);
            }
        });
    }
}

impl JobView {
    fn end(&mut self, outcome: Result<Outcome>) {
        match outcome {
            Ok(outcome) if outcome.status == Status::InForce => {
                self.state = JobState::InForce;
                self.lines.extend(outcome.summary().into_iter().filter(|line| !points_to_listing(line)));
            }
            Ok(outcome) => {
                self.state = JobState::Saved;
                self.failure = outcome.in_force().err().as_ref().map(Failure::from);
            }
            Err(cause) => {
                self.state = JobState::Failed;
                let hint = cause.hint().filter(|hint| !points_to_listing(hint));
                self.failure = Some(Failure { hint: hint.map(str::to_owned), ..Failure::from(&cause) });
            }
        }
    }
}

impl Jobs {
    pub fn list(&self) -> Vec<JobView> {
        self.0.borrow().clone()
    }

    pub fn is_busy(&self) -> bool {
        is_any_running(&self.0.borrow())
    }

    /// Forgets a job that has ended.
    pub fn dismiss(&self, id: &str) {
        self.0.send_modify(|jobs| jobs.retain(|job| job.id != id || job.state == JobState::Running));
    }

    /// Waits for the jobs that are under way.
    pub async fn finish(&self) {
        drop(self.0.subscribe().wait_for(|jobs| !is_any_running(jobs)).await);
    }

    /// Returns whether the job is new. When the list is full, the oldest job that has ended makes room.
    fn add(&self, id: &str, title: String) -> Result<bool> {
        let mut added = Ok(false);
        self.0.send_modify(|jobs| {
            if jobs.iter().any(|job| job.id == id) {
                return;
            }
            if jobs.len() >= JOBS_MAX {
                let Some(ended) = jobs.iter().position(|job| job.state != JobState::Running) else {
                    added = Err(error!(Failed, "{JOBS_MAX} actions are under way already"));
                    return;
                };
                jobs.remove(ended);
            }
            let state = JobState::Running;
            jobs.push(JobView {
                id: id.to_owned(),
                title,
                state,
                lines: Vec::new(),
                failure: None,
                token: None,
            });
            added = Ok(true);
        });
        added
    }
}

/// Whether the words send the operator to a command that lists what the pages show anyway.
fn points_to_listing(words: &str) -> bool {
    words.contains(" list` shows") || words.contains("`veilbus topic info")
}

fn is_any_running(jobs: &[JobView]) -> bool {
    jobs.iter().any(|job| job.state == JobState::Running)
}

fn reveal<S: Serializer>(token: &Option<Zeroizing<String>>, serializer: S) -> Result<S::Ok, S::Error> {
    token.as_ref().map(|token| token.as_str()).serialize(serializer)
}
