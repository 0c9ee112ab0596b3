//! A project in a temporary folder, and the real binary to run in it.

pub mod api;
pub mod daemon;
pub mod fabric;
pub mod facts;
pub mod parquet;
pub mod receiver;
pub mod store;
pub mod tables;
pub mod warehouse;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;

use store::{Kind, Store};
use tables::Table;

pub const LANDING: &str = "url = 'landing'";

pub struct Project {
    folder: TempDir,
    pub store: Store,
    /// If set, a run goes by the steps of `freshet shards`.
    pub shards: Option<usize>,
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), store: Store::Local, shards: None }
    }

    /// With a landing folder, and no job yet.
    pub fn on(kind: Kind) -> Self {
        let mut project = Self::empty();
        fs::create_dir(project.path("landing")).unwrap();
        project.shards = (kind == Kind::Sharded).then_some(3);
        project.store = Store::start(kind, project.folder.path());
        project
    }

    pub fn fabric(&self) -> &fabric::Fabric {
        let Store::OneLake(fabric) = &self.store else { panic!("the store is not OneLake") };
        fabric
    }

    /// Writes a file into the store.
    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.store.put(self.folder.path(), path, content.into());
    }

    /// With a job named `job`, whose one resource `rows` has these keys.
    pub fn with_resource(keys: &str) -> Self {
        Self::with_resource_on(Kind::Local, keys)
    }

    pub fn with_resource_on(kind: Kind, keys: &str) -> Self {
        let project = Self::on(kind);
        project.set_job("job", &format!("[resources.rows]\n{keys}"));
        project
    }

    /// The same with the keys of another source.
    pub fn with_source(source: &str, keys: &str) -> Self {
        let destination = "destination = { url = 'lake', dataset = 'bronze' }";
        Self::with_job(&format!("{destination}\n[source]\n{source}\n[resources.rows]\n{keys}"))
    }

    pub fn with_job(job: &str) -> Self {
        let project = Self::on(Kind::Local);
        project.set_job("job", job);
        project
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Unless the job has a source, it loads from `landing` into `lake/bronze`.
    pub fn set_job(&self, name: &str, job: &str) {
        let header = header(LANDING, &self.store.keys("lake"));
        let header = if job.contains("[source]") { "" } else { &header };
        self.write(&format!("jobs/{name}.toml"), format!("{job}\n{header}"));
    }

    /// A job that loads from a folder of the store into its `lake/bronze`.
    pub fn job_from(&self, folder: &str, keys: &str) -> String {
        format!("{keys}\n{}", header(&self.store.keys(folder), &self.store.keys("lake")))
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The file seems to have been still for a while, so that no run waits for it.
    pub fn land(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write(&format!("landing/{name}"), content);
        self.extend(name, "");
    }

    pub fn extend(&self, name: &str, content: &str) {
        let path = self.path(&format!("landing/{name}"));
        let mut file = fs::File::options().append(true).open(path).unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(10)).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, relative: &str) {
        let path = self.path(relative);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
        command.current_dir(self.folder.path()).env_clear().args(arguments.split(' '));
        command
    }

    pub fn freshet(&self, arguments: &str) -> Ran {
        self.freshet_with(arguments, &[])
    }

    pub fn freshet_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Ran {
        self.command(arguments).envs(variables.iter().copied()).output().unwrap().into()
    }

    pub fn run(&self) -> Ran {
        let Some(shards) = self.shards else { return self.freshet("run job") };
        let planned = self.freshet(&format!("shards plan job --shards {shards}"));
        if planned.status != Some(0) {
            return planned;
        }
        self.work_all();
        self.freshet("shards commit job")
    }

    pub fn pending(&self) -> Vec<usize> {
        serde_json::from_value(self.freshet("shards pending job --json").succeeds().json()).unwrap()
    }

    /// The last shard first, and with no state folder.
    pub fn work_all(&self) {
        while let pending @ [_, ..] = &self.pending()[..] {
            for shard in pending.iter().rev() {
                self.freshet(&format!("--state /dev/null/state shards work job {shard}"))
                    .succeeds();
            }
        }
    }

    /// A run that dies at a failpoint, with no clean-up.
    pub fn run_until(&self, failpoint: &str) {
        self.call_until("run job", failpoint);
    }

    pub fn call_until(&self, arguments: &str, failpoint: &str) {
        let ran = self.freshet_with(arguments, &[("FRESHET_FAILPOINT", failpoint)]);
        assert_eq!(ran.status, Some(137), "{failpoint} was not reached: {}", ran.stderr);
    }

    /// Commits a property to a table, as another writer would.
    pub fn set_property(&self, table: &str, key: &str, value: &str) {
        let commits = self.table(table).commits;
        let mut action = commits
            .iter()
            .flatten()
            .rfind(|action| action.get("metaData").is_some())
            .unwrap()
            .clone();
        action["metaData"]["configuration"][key] = value.into();
        self.write(
            &format!("lake/bronze/{table}/_delta_log/{:020}.json", commits.len()),
            action.to_string(),
        );
    }

    /// The paths of the project's files that hold some text, sorted.
    pub fn files_holding(&self, text: &str) -> Vec<String> {
        let root = self.folder.path();
        let files = walkdir::WalkDir::new(root)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        let holding = files
            .filter(|file| String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains(text));
        let mut paths = Vec::from_iter(
            holding.map(|file| file.path().strip_prefix(root).unwrap().display().to_string()),
        );
        paths.sort();
        paths
    }

    pub fn dataset(&self) -> PathBuf {
        self.store.mirror_lake(self.folder.path());
        self.path("lake/bronze")
    }

    pub fn tables(&self) -> Vec<Table> {
        match &self.store {
            Store::Warehouse(warehouse) => warehouse.tables(),
            _ => tables::read_all(&self.dataset()),
        }
    }

    pub fn table(&self, name: &str) -> Table {
        self.find_table(name).expect("the table exists")
    }

    fn find_table(&self, name: &str) -> Option<Table> {
        match &self.store {
            Store::Warehouse(_) => self.tables().into_iter().find(|table| table.name == name),
            _ => Table::read(&self.dataset().join(name)),
        }
    }

    /// Runs `freshet query`.
    pub fn query(&self, options: &str, sql: &str) -> Ran {
        self.command(format!("query {options}").trim()).arg(sql).output().unwrap().into()
    }

    /// The rows that a query gives, as one JSON array.
    #[track_caller]
    pub fn answer(&self, sql: &str) -> Value {
        let lines = self.query("--json", sql).succeeds().stdout;
        lines.lines().map(|line| line.parse::<Value>().unwrap()).collect()
    }

    /// The sorted `id` column of a table, which need not exist.
    pub fn ids(&self, table: &str) -> Vec<i64> {
        self.find_table(table).map_or(Vec::new(), |table| table.ids())
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in: {}", self.stderr);
        }
        self
    }

    /// It succeeds, with these words on standard error.
    #[track_caller]
    pub fn warns(self, words: &[&str]) -> Self {
        self.fails(0, words)
    }

    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in: {}{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// The part of a job that loads files into the dataset `bronze`, with these keys for each end.
pub fn header(source: &str, destination: &str) -> String {
    format!(
        "[source]\ntype = 'filesystem'\n{source}\n[destination]\ndataset = 'bronze'\n{destination}\n"
    )
}

/// JSON lines that hold nothing but these ids.
pub fn records(ids: impl IntoIterator<Item = i64>) -> String {
    ids.into_iter().map(|id| format!("{{\"id\": {id}}}\n")).collect()
}

/// JSON lines with these ids, each with one item of the same id.
pub fn orders(ids: std::ops::Range<i64>) -> String {
    ids.map(|id| format!("{}\n", json!({"id": id, "items": [{"id": id}]}))).collect()
}

/// The tables hold just these [`orders`].
#[track_caller]
pub fn assert_holds(project: &Project, ids: std::ops::Range<i64>) {
    assert_eq!(project.ids("rows"), Vec::from_iter(ids.clone()));
    assert_eq!(project.ids("rows__items"), Vec::from_iter(ids));
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
