use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{LAKEHOUSE, Request, WORKSPACE, World, error, reply};

impl World {
    pub(super) fn api(&mut self, request: &Request) -> Response {
        match (request.method.as_str(), &request.parts()[1..]) {
            ("GET", ["workspaces"]) => {
                pages(request, json!({"id": WORKSPACE, "displayName": "Sales v2.1"}))
            }
            ("GET", ["workspaces", WORKSPACE, "lakehouses"]) => pages(request, self.lakehouse()),
            ("GET", ["workspaces", WORKSPACE, "lakehouses", LAKEHOUSE]) => {
                reply(200, self.lakehouse())
            }
            ("GET", ["workspaces", WORKSPACE, "items", LAKEHOUSE, "shortcuts", path @ ..]) => {
                self.shortcuts.get(&path.join("/")).map_or(error(404, "EntityNotFound"), |target| {
                    reply(200, json!({"target": target}))
                })
            }
            ("POST", ["workspaces", WORKSPACE, "items", LAKEHOUSE, "shortcuts"]) => {
                assert_eq!(request.parameter("shortcutConflictPolicy"), "Abort");
                self.add_shortcut(serde_json::from_slice(&request.body).unwrap())
            }
            ("POST", ["workspaces", WORKSPACE, "sqlEndpoints", "sql", "refreshMetadata"]) => {
                self.polls = 0;
                let headers = [
                    ("x-ms-operation-id", "op"),
                    ("retry-after", "0"),
                    ("location", "http://127.0.0.1:1/elsewhere"),
                ];
                (headers, reply(202, Value::Null)).into_response()
            }
            ("GET", ["operations", "op"]) => {
                self.polls += 1;
                let status = if self.polls > 1 { "Succeeded" } else { "Running" };
                ([("retry-after", "0")], reply(200, json!({"status": status}))).into_response()
            }
            ("GET", ["operations", "op", "result"]) if self.polls > 1 => {
                self.sql_refreshes += 1;
                let failed = self.unsyncable.iter().map(|name| json!({"tableName": name, "status": "Failure", "error": {"message": "cannot sync"}}));
                reply(
                    200,
                    json!({"value": Vec::from_iter(failed.chain([json!({"tableName": "rows", "status": "NotRun"})]))}),
                )
            }
            _ => error(404, "ItemNotFound"),
        }
    }

    fn lakehouse(&self) -> Value {
        let mut properties =
            json!({"sqlEndpointProperties": {"id": "sql", "provisioningStatus": "Success"}});
        if self.has_schemas {
            properties["defaultSchema"] = "dbo".into();
        }
        json!({"id": LAKEHOUSE, "displayName": "Raw data.v1", "properties": properties})
    }

    fn add_shortcut(&mut self, body: Value) -> Response {
        let (folder, target) = (body["path"].as_str().unwrap(), &body["target"]["oneLake"]);
        let path = format!("{folder}/{}", body["name"].as_str().unwrap());
        let is_table =
            self.folder.join(target["path"].as_str().unwrap()).join("_delta_log").is_dir();
        let is_placed = folder.split('/').count() == 1 + usize::from(self.has_schemas)
            && self.folder.join(folder).is_dir();
        if self.shortcuts.contains_key(&path) {
            error(409, "EntityConflict")
        } else if self.folder.join(&path).exists() {
            error(409, "NameConflictError")
        } else if !is_table
            || !is_placed
            || target["workspaceId"] != WORKSPACE
            || target["itemId"] != LAKEHOUSE
        {
            error(400, "RequestBodyValidationFailed")
        } else {
            self.shortcuts.insert(path, body["target"].clone());
            reply(201, body)
        }
    }
}

/// The item is on the second page, whose token comes encoded.
fn pages(request: &Request, item: Value) -> Response {
    match request.parameter("continuationToken") {
        "" => reply(
            200,
            json!({"value": [{"id": "other", "displayName": "Other"}], "continuationToken": "next%3D%3D"}),
        ),
        "next==" => reply(200, json!({"value": [item]})),
        _ => error(400, "InvalidContinuationToken"),
    }
}
