//! `freshet init`: a project whose example job runs as it is.

use std::path::Path;

use super::text;
use crate::error::{At, Result};

const FILES: [(&str, &str); 4] = [
    (
        "jobs/shop.toml",
        concat!("#:schema ../job.schema.json\n", include_str!("../../jobs/shop.toml")),
    ),
    ("jobs/sample/orders.jsonl", include_str!("../../jobs/sample/orders.jsonl")),
    ("jobs/sample/products.csv", include_str!("../../jobs/sample/products.csv")),
    (".gitignore", "/lake/\n/state/\n"),
];

/// Files that exist are left as they are.
pub fn project(root: &Path, json: bool) -> Result<()> {
    let (mut created, schema) =
        (Vec::new(), serde_json::to_string_pretty(&crate::job::json_schema())?);
    for (name, content) in FILES.into_iter().chain([("job.schema.json", &*schema)]) {
        let path = root.join(name);
        if !path.exists() {
            std::fs::create_dir_all(path.parent().unwrap_or(root))
                .and_then(|()| std::fs::write(&path, content))
                .at(path.display())?;
            created.push(name);
        }
    }
    text::show(&serde_json::json!({ "created": created }), json, |_| {
        let place =
            if root == Path::new(".") { String::new() } else { format!(" -C {}", root.display()) };
        let lines = created.iter().map(|name| format!("Created {name}\n"));
        format!("{}Try it: freshet{place} run shop", lines.collect::<String>())
    })
}
