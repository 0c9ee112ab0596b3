//! Runs jobs when their triggers fire, until a signal stops it. Start at [`serve`].
//!
//! One thread, the [`Supervisor`], makes every decision. Runs, scans, watchers and the HTTP server
//! only send it messages, so that none of them can hold up another.

mod api;
mod cron;
mod entry;
mod health;
mod reload;
mod runs;
mod status;
mod supervisor;
mod watch;
mod webhook;

use std::net::SocketAddr;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

pub use api::check_health;

use crate::error::{Error, Result};
use crate::job::Project;
use crate::run::Report;
use crate::state::State;
use crate::storage::runtime;
use crate::telemetry::{JobGauges, Telemetry};
use supervisor::{DAEMON_LOCK, Supervisor};

pub enum Event<'a> {
    Ran(&'a Report),
    News(&'a str),
    Trouble(&'a Error),
}

/// Work for the supervisor's thread.
type Message = Box<dyn FnOnce(&mut Supervisor) + Send>;

#[derive(Clone)]
struct Mailbox(Sender<Message>);

impl Mailbox {
    fn post(&self, message: impl FnOnce(&mut Supervisor) + Send + 'static) {
        let _ = self.0.send(Box::new(message));
    }

    fn gauges(&self) -> Vec<JobGauges> {
        let (sender, answer) = mpsc::channel();
        self.post(move |supervisor| drop(sender.send(supervisor.gauges())));
        answer.recv_timeout(Duration::from_secs(1)).unwrap_or_default()
    }
}

pub fn serve(
    project: Project,
    listen: Option<SocketAddr>,
    telemetry: Telemetry,
    listener: impl Fn(Event) + 'static,
) -> Result<()> {
    project.job_names()?;
    let only_one = State::try_lock(&project.state, DAEMON_LOCK)?.ok_or_else(|| {
        Error::system(format!("another daemon is using {}", project.state.display()))
    })?;
    let (sender, messages) = mpsc::channel();
    let mailbox = Mailbox(sender);
    forward_signals(&mailbox)?;
    let address = api::start(&project, listen, mailbox.clone(), &telemetry)?;
    let asked = mailbox.clone();
    telemetry.metrics.as_ref().inspect(|metrics| metrics.observe(move || asked.gauges()));
    let mut supervisor = Supervisor::start(project, mailbox, telemetry, Box::new(listener))?;
    supervisor.only_one = Some(only_one);
    let address = address.map_or_else(
        || format!("no API, because {} is taken", api::DEFAULT_ADDRESS),
        |address| format!("listening on http://{address}"),
    );
    for (name, entry) in &supervisor.entries {
        let tick = entry.schedule.as_ref().and_then(|schedule| schedule.next(chrono::Utc::now()));
        let tick = tick.map_or_default(|tick| format!(", next at {}", crate::words::time(tick)));
        supervisor.say(&format!("{name}: {}{tick}", entry.job.trigger));
    }
    supervisor.say(&format!("ready with {} job(s), {address}", supervisor.entries.len()));
    supervisor.serve(&messages);
    Ok(())
}

fn forward_signals(mailbox: &Mailbox) -> Result<()> {
    let _inside = runtime()?.enter();
    let actions: [(_, fn(&mut Supervisor)); 3] = [
        (SignalKind::terminate(), Supervisor::stop),
        (SignalKind::interrupt(), Supervisor::stop),
        (SignalKind::hangup(), Supervisor::reload_all),
    ];
    for (kind, action) in actions {
        let (mut signals, mailbox) = (signal(kind)?, mailbox.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                mailbox.post(action);
            }
        });
    }
    Ok(())
}
