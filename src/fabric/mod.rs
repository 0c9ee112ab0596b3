//! Microsoft Fabric: names, shortcuts and the SQL endpoint. Start at [`open`] and [`Lakehouse`].

mod api;
mod lakehouse;
pub mod notebook;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use lakehouse::Lakehouse;

use crate::error::{Error, Result};
use crate::storage::{Cloud, Location, Storage};
use api::Api;

/// A daemon asks again after this, in case a name has passed to another item.
const ANSWER_LIFE: Duration = Duration::from_mins(10);

/// Any location. OneLake is always addressed by GUIDs, since names trip up its listings.
pub fn open(location: &Location) -> Result<Storage> {
    let Some(cloud) = location.as_onelake() else { return Storage::open(location.clone()) };
    let (item, within) = cloud.item();
    let workspace = id_of(cloud, "workspace", &cloud.container, &["workspaces"])?;
    let suffix =
        item.len().checked_sub(".Lakehouse".len()).and_then(|at| item.split_at_checked(at));
    let name = suffix
        .filter(|(_, kind)| kind.eq_ignore_ascii_case(".Lakehouse"))
        .map_or(item, |(name, _)| name);
    let item = id_of(cloud, "lakehouse", name, &["workspaces", &workspace, "lakehouses"])?;
    let mut resolved = cloud.clone();
    (resolved.container, resolved.path) = (workspace, format!("{item}/{within}"));
    Storage::open(Location::Cloud(Box::new(resolved)))
}

fn id_of(cloud: &Cloud, what: &str, name: &str, list: &[&str]) -> Result<String> {
    if let Ok(id) = uuid::Uuid::try_parse(name) {
        return Ok(id.to_string());
    }
    let find = || {
        let items = Api(cloud).list(list)?;
        let name_of = |item: &Value| item["displayName"].as_str().unwrap_or_default().to_owned();
        let exact = items.iter().find(|item| name_of(item) == name);
        let found = exact.or_else(|| {
            items.iter().find(|item| name_of(item).to_lowercase() == name.to_lowercase())
        });
        found.and_then(|item| Some(item["id"].as_str()?.to_owned())).ok_or_else(|| {
            let names: Vec<String> = items.iter().take(20).map(name_of).collect();
            Error::system(format!("the identity sees no {what} named `{name}`")).with_hint(
                match names.is_empty() {
                    true => "give it the Contributor role in the workspace".to_owned(),
                    false => format!("it sees `{}`", names.join("`, `")),
                },
            )
        })
    };
    remembered(format!("{} {name}", Api(cloud).url(list)?), find)
}

fn remembered(question: String, ask: impl FnOnce() -> Result<String>) -> Result<String> {
    static ANSWERS: Mutex<BTreeMap<String, (Instant, String)>> = Mutex::new(BTreeMap::new());
    let known = ANSWERS.lock().ok().and_then(|answers| answers.get(&question).cloned());
    if let Some((_, answer)) = known.filter(|(asked, _)| asked.elapsed() < ANSWER_LIFE) {
        return Ok(answer);
    }
    let answer = ask()?;
    if let Ok(mut answers) = ANSWERS.lock() {
        answers.insert(question, (Instant::now(), answer.clone()));
    }
    Ok(answer)
}
