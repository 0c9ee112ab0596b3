//! A running `freshet daemon`, with its log and its API.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use serde_json::Value;

use super::{Project, eventually};

pub struct Daemon<'a> {
    child: Child,
    project: &'a Project,
    pub address: String,
}

impl<'a> Daemon<'a> {
    pub fn start(project: &'a Project) -> Self {
        Self::with(project, &[])
    }

    pub fn with(project: &'a Project, variables: &[(&str, &str)]) -> Self {
        let log = File::create(project.path("log")).unwrap();
        let mut command = project.command("daemon --listen 127.0.0.1:0");
        command.envs(variables.iter().copied()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut daemon = Self { child: command.spawn().unwrap(), project, address: String::new() };
        eventually("the daemon is ready", || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "{}", daemon.log());
            let log = daemon.log();
            let found =
                log.split_once("listening on http://").and_then(|(_, rest)| rest.split_once('\n'));
            found.map(|(address, _)| daemon.address = address.to_owned()).is_some()
        });
        daemon
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.project.path("log")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        eventually(words, || self.log().contains(words));
    }

    #[track_caller]
    pub fn await_ids(&self, table: &str, ids: impl IntoIterator<Item = i64>) {
        let ids = Vec::from_iter(ids);
        eventually(&format!("`{table}` has {} rows", ids.len()), || self.project.ids(table) == ids);
    }

    /// Until a field of the job's entry in the API has this value.
    #[track_caller]
    pub fn await_job(&self, job: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("{job} has {field} = {value}"), || {
            self.get(&format!("/api/jobs/{job}"))[field] == value
        });
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn stop(mut self) {
        self.signal("TERM");
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }

    /// `headers` end in line ends, and may name another host.
    pub fn text(&self, line: &str, headers: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let host = if headers.contains("Host:") {
            String::new()
        } else {
            format!("Host: {}\r\n", self.address)
        };
        write!(stream, "{line} HTTP/1.1\r\n{host}{headers}Connection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn request(&self, line: &str, headers: &str) -> (u16, Value) {
        let (status, body) = self.text(line, headers);
        (status, body.parse().unwrap_or_default())
    }

    pub fn get(&self, path: &str) -> Value {
        self.request(&format!("GET {path}"), "").1
    }

    pub fn post(&self, job: &str, action: &str) -> u16 {
        self.request(&format!("POST /api/jobs/{job}/{action}"), "").0
    }

    /// The oldest first.
    pub fn runs(&self, job: &str) -> Vec<Value> {
        let runs = self.get(&format!("/api/runs?job={job}&limit=1000"));
        runs.as_array().unwrap().iter().rev().cloned().collect()
    }

    #[track_caller]
    pub fn await_runs(&self, job: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{job} has run {count} times"), || self.runs(job).len() >= count);
        self.runs(job)
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
