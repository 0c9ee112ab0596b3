//! The watch trigger. An event only means "scan soon"; a timer scans too, since network mounts
//! send no events and a queue of them can overflow.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Runner;
use crate::error::{At, Result};
use crate::job::SourceConfig;
use crate::run::Cause;
use crate::source::is_temporary;

/// Lets a burst of files gather into one run.
const GATHER: Duration = Duration::from_millis(100);

pub async fn watch(runner: Arc<Runner>) {
    let (true, SourceConfig::Folder(folder)) = (runner.job.trigger.watch, &runner.job.source)
    else {
        return;
    };
    let rescan = Duration::from_secs(runner.settings.rescan_seconds.get().into());
    let stirred = Arc::new(Notify::new());
    let (mut watcher, mut has_complained) = (None, false);
    loop {
        if let (None, Some(folder)) = (&watcher, folder.as_local()) {
            match start(&runner, folder, stirred.clone()) {
                Ok(started) => watcher = Some(started),
                Err(_) if std::mem::replace(&mut has_complained, true) => {}
                Err(error) => runner.report_trouble(
                    error.with_outcome(format!("It is scanned every {rescan:?} all the same.")),
                ),
            }
        }
        runner.request(Cause::Watch);
        match timeout(rescan, stirred.notified()).await {
            Ok(()) => sleep(runner.settle() + GATHER).await,
            // The folder may have been swapped for another, which needs a watcher of its own.
            Err(_) => watcher = None,
        }
    }
}

fn start(runner: &Runner, folder: &Path, stirred: Arc<Notify>) -> Result<RecommendedWatcher> {
    let own_folders = runner.job.own_folders(&runner.state);
    let matters = move |path: &Path| {
        !path.file_name().is_some_and(is_temporary)
            && !own_folders.iter().any(|own| path.starts_with(own))
    };
    let on_event = move |event: notify::Result<notify::Event>| {
        if event.map_or(true, |event| {
            event.need_rescan() || event.paths.iter().any(|path| matters(path))
        }) {
            stirred.notify_one();
        }
    };
    let config = Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    watcher
        .watch(folder, RecursiveMode::Recursive)
        .at(format!("cannot watch {}", folder.display()))?;
    Ok(watcher)
}
