//! Runs a source's program to its end, without a shell.

use std::process::Stdio;
use std::time::Duration;

use futures::future::{FusedFuture, FutureExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

use crate::error::{Error, Result};
use crate::job::{CommandConfig, Secrets};
use crate::progress::Progress;
use crate::storage::block_until_stopped;

/// How much of the end of standard error a message shows.
const TAIL_LINES: usize = 10;
const TAIL_BYTES: usize = 16 << 10;

const NO_SHELL: &str = "list the program and each of its arguments apart; no shell reads them";

/// Looks for the program where starting it would, and runs nothing.
pub fn find_program(config: &CommandConfig) -> Result<()> {
    let program = &config.command[0];
    let path = config.env.get("PATH").map(|path| path.0.clone()).or(crate::variable("PATH"));
    let path = if program.contains('/') { "." } else { path.as_deref().unwrap_or("/bin:/usr/bin") };
    std::env::split_paths(path)
        .any(|folder| config.project.join(folder).join(program).is_file())
        .ok_or_else(|| {
            Error::system(format!("there is no program `{program}`")).with_hint(NO_SHELL)
        })
}

pub struct Process<'a> {
    pub command: Command,
    config: &'a CommandConfig,
    secrets: &'a Secrets,
}

impl<'a> Process<'a> {
    pub fn new(config: &'a CommandConfig, secrets: &'a Secrets) -> Self {
        let program = &config.command[0];
        let mut command = Command::new(if program.contains('/') {
            config.project.join(program)
        } else {
            program.into()
        });
        command
            .args(&config.command[1..])
            .current_dir(&config.project)
            .envs(config.env.iter().map(|(name, value)| (name, &value.0)));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Self { command, config, secrets }
    }

    /// Hands its standard output to `take`, piece by piece. A run that is stopped kills it.
    pub fn run(
        mut self,
        progress: &Progress,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let program = &self.config.command[0];
        block_until_stopped(progress, async {
            let mut child = self.command.spawn().map_err(|error| {
                Error::system(format!("cannot start `{program}`: {error}")).with_hint(NO_SHELL)
            })?;
            let (output, mut errors) = child
                .stdout
                .take()
                .zip(child.stderr.take())
                .ok_or_else(|| Error::system("no pipe"))?;
            let (mut output, mut tail) = (BufReader::with_capacity(256 << 10, output), Vec::new());
            let read_output = async {
                while let piece @ [_, ..] = output.fill_buf().await? {
                    let length = piece.len();
                    take(piece)?;
                    output.consume(length);
                    progress
                        .done_bytes
                        .fetch_add(length as u64, std::sync::atomic::Ordering::Relaxed);
                }
                Ok::<_, Error>(child.wait().await?)
            };
            let read_errors = async {
                while errors.read_buf(&mut tail).await? > 0 {
                    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
                }
                Ok::<_, Error>(())
            };
            // A process that it has left behind may hold standard error open.
            let status = {
                let mut read_errors = std::pin::pin!(read_errors.fuse());
                let status = tokio::select! { status = read_output => status?, Err(error) = &mut read_errors => return Err(error) };
                if !status.success() && !read_errors.is_terminated() {
                    let _ = tokio::time::timeout(Duration::from_millis(200), read_errors).await;
                }
                status
            };
            let said = self.secrets.hide(&String::from_utf8_lossy(&tail));
            let mut lines = Vec::from_iter(
                said.lines().rev().filter(|line| !line.trim().is_empty()).take(TAIL_LINES),
            );
            lines.reverse();
            let said: String = lines.iter().map(|line| format!("\n    {line:.500}")).collect();
            if status.success() {
                Ok(())
            } else {
                Err(Error::system(format!("`{program}` ended with {status}{said}")))
            }
        })
    }
}
