//! A notebook's mounted lakehouse, on which no commit would be safe.

use std::path::Path;

use crate::error::{Error, Result};

const MOUNT: &str = "/lakehouse/default";

/// The OneLake URL of a path under the mount. None for any other path.
pub fn url_of(path: &Path) -> Result<Option<String>> {
    let Ok(within) = path.strip_prefix(MOUNT) else { return Ok(None) };
    let files = [
        std::env::home_dir().unwrap_or_default().join(".trident-context"),
        "/opt/spark/conf/spark-defaults.conf".into(),
    ];
    let context = files.map(|file| std::fs::read_to_string(file).unwrap_or_default()).join("\n");
    let id = |key: &str| {
        let mut values = context.lines().filter_map(|line| line.trim().strip_prefix(key));
        values.find_map(|value| uuid::Uuid::try_parse(value.trim_start_matches(['=', ' '])).ok())
    };
    let url = |workspace: &str, item: &str| {
        format!("abfss://{workspace}@onelake.dfs.fabric.microsoft.com/{item}/{}", within.display())
    };
    match id("trident.workspace.id").zip(id("trident.lakehouse.id")) {
        Some((workspace, item)) => Ok(Some(url(&workspace.to_string(), &item.to_string()))),
        None => Err(Error::usage(format!(
            "{MOUNT} cannot take commits safely, and nothing here says which lakehouse it is"
        ))
        .with_hint(format!("use {}", url("WORKSPACE", "NAME.Lakehouse")))),
    }
}
