//! Makes tables show in a lakehouse.

use serde_json::{Value, json};

use super::api::{self, Api};
use crate::error::{Error, Result};
use crate::storage::{Cloud, Location, Storage};

/// It has GUIDs for names.
pub struct Lakehouse(Cloud);

impl Lakehouse {
    pub fn of(storage: &Storage) -> Option<Self> {
        storage.location.as_onelake().cloned().map(Self)
    }

    /// A folder of the lakehouse, such as `Files`.
    pub fn folder(&self, path: &str) -> Result<Storage> {
        let mut cloud = self.0.clone();
        cloud.path = format!("{}/{path}", self.0.item().0);
        Storage::open(Location::Cloud(Box::new(cloud)))
    }

    fn path<'a>(&'a self, kind: &'a str) -> Vec<&'a str> {
        vec!["workspaces", &self.0.container, kind, self.0.item().0]
    }

    fn properties(&self) -> Result<Value> {
        Ok(Api(&self.0).get(&self.path("lakehouses"))?["properties"].take())
    }

    /// Where Fabric looks for the tables of a schema. A lakehouse without schemas has one place.
    pub fn tables_folder(&self, schema: &str) -> Result<String> {
        let question = Api(&self.0).url(&self.path("lakehouses"))?.into();
        let default =
            || Ok(self.properties()?["defaultSchema"].as_str().unwrap_or_default().to_owned());
        if super::remembered(question, default)?.is_empty() {
            return Ok("Tables".to_owned());
        }
        let is_reserved = ["sys", "information_schema", "guest"].contains(&&*schema.to_lowercase())
            || schema.starts_with("db_");
        if is_reserved || !schema.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Error::usage(format!("`{schema}` cannot be a schema in Fabric"))
                .with_hint("set the destination's `schema` to a name of letters, digits and `_`, such as \"dbo\""));
        }
        Ok(format!("Tables/{schema}"))
    }

    /// Whether the shortcut is there and leads to the target. One that leads elsewhere is an error.
    pub fn has_shortcut(&self, folder: &str, name: &str, target: &Cloud) -> Result<bool> {
        check_shortcut_path(&format!("{name}/{}", target.item().1))?;
        let api = Api(&self.0);
        let path = [self.path("items"), vec!["shortcuts"], folder.split('/').collect(), vec![name]]
            .concat();
        let response = api.send(&api.url(&path)?, None)?;
        if response.status() == 404 {
            return Ok(false);
        }
        let (found, wanted) = (&api::json(response)?["target"]["oneLake"], target_of(target));
        let part =
            |of: &Value, key| of[key].as_str().unwrap_or_default().trim_matches('/').to_owned();
        let has_ids = ["workspaceId", "itemId"]
            .iter()
            .all(|key| part(found, *key).eq_ignore_ascii_case(&part(&wanted, *key)));
        if has_ids && part(found, "path") == part(&wanted, "path") {
            return Ok(true);
        }
        Err(Error::system(format!("{folder}/{name} is a shortcut to another place"))
            .with_hint("delete that shortcut, or give the resource or the `schema` another name"))
    }

    /// False if it was there already.
    pub fn add_shortcut(&self, folder: &str, name: &str, target: &Cloud) -> Result<bool> {
        if self.has_shortcut(folder, name, target)? {
            return Ok(false);
        }
        let api = Api(&self.0);
        let mut url = api.url(&[self.path("items"), vec!["shortcuts"]].concat())?;
        url.set_query(Some("shortcutConflictPolicy=Abort"));
        let body = json!({"path": folder, "name": name, "target": {"oneLake": target_of(target)}});
        let mut response = api.send(&url, Some(&body))?;
        if matches!(response.status().as_u16(), 400 | 404) && folder != "Tables" {
            // A schema is a folder, which stays once a file has been in it.
            self.folder(folder)?.probe()?;
            response = api.send(&url, Some(&body))?;
        }
        if response.status() == 409 && self.has_shortcut(folder, name, target)? {
            return Ok(true);
        }
        api::json(response).map(|_| true)
    }

    pub fn sql_endpoint(&self) -> Result<String> {
        let endpoint = &self.properties()?["sqlEndpointProperties"];
        let id = endpoint["id"].as_str().filter(|_| endpoint["provisioningStatus"] == "Success");
        id.map(str::to_owned).ok_or_else(|| Error::system("the lakehouse has no SQL endpoint yet"))
    }

    /// Gives each table that Fabric could not sync, as `schema.table` or `table`, with the reason.
    pub fn refresh_sql(&self) -> Result<Vec<(String, String)>> {
        let path = [
            "workspaces",
            &self.0.container,
            "sqlEndpoints",
            &self.sql_endpoint()?,
            "refreshMetadata",
        ];
        let result = Api(&self.0).operate(&path, &json!({}))?;
        let failed = result["value"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|table| table["status"] == "Failure");
        Ok(failed
            .filter_map(|table| {
                Some((table["tableName"].as_str()?.to_owned(), api::failure(table).to_owned()))
            })
            .collect())
    }
}

fn target_of(table: &Cloud) -> Value {
    let (item, path) = table.item();
    json!({"workspaceId": table.container, "itemId": item, "path": path})
}

fn check_shortcut_path(path: &str) -> Result<()> {
    // The Latin letters with marks end here.
    match path.chars().find(|&letter| letter > '\u{24f}' || "%+".contains(letter)) {
        Some(letter) => Err(Error::system(format!(
            "Fabric allows no `{letter}` in a shortcut's name or path"
        ))
        .with_hint(
            "rename the resource or the key, or load into Tables/, which needs no shortcuts",
        )),
        None => Ok(()),
    }
}
