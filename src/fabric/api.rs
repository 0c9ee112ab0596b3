//! Calls to the Fabric REST API, with its paging and long-running operations.

use std::time::{Duration, Instant};

use reqwest::{Method, Response};
use serde_json::Value;
use url::Url;

use crate::error::{Error, Result};
use crate::storage::{Audience, Cloud, http, runtime};

const BASE: &str = "https://api.fabric.microsoft.com/v1";
const MAX_PAGES: usize = 10_000;
const LONGEST_OPERATION: Duration = Duration::from_mins(2);

pub struct Api<'a>(pub &'a Cloud);

impl Api<'_> {
    pub fn url(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.0.access.api_endpoint.clone().map_or_else(|| Url::parse(BASE), Ok)?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        Ok(url)
    }

    /// A POST if it has a body.
    pub fn send(&self, url: &Url, body: Option<&Value>) -> Result<Response> {
        let build = || match body {
            Some(body) => Ok(http::request(Method::POST, url)?.json(body)),
            None => http::request(Method::GET, url),
        };
        runtime()?.block_on(http::send(build, Some((&self.0.identity, Audience::FabricApi))))
    }

    pub fn get(&self, path: &[&str]) -> Result<Value> {
        json(self.send(&self.url(path)?, None)?)
    }

    /// Every page of a list. The next page's own URL is not followed, since it gets our token.
    pub fn list(&self, path: &[&str]) -> Result<Vec<Value>> {
        let (mut url, mut items) = (self.url(path)?, Vec::new());
        for _ in 0..MAX_PAGES {
            let page = json(self.send(&url, None)?)?;
            items.extend(page["value"].as_array().into_iter().flatten().cloned());
            match page["continuationToken"].as_str() {
                // It comes encoded.
                Some(token) => url.set_query(Some(&format!("continuationToken={token}"))),
                None => return Ok(items),
            }
        }
        Err(Error::system(format!("the list of {} does not end", path.join("/"))))
    }

    /// Waits for the result.
    pub fn operate(&self, path: &[&str], body: &Value) -> Result<Value> {
        let (mut response, started) = (self.send(&self.url(path)?, Some(body))?, Instant::now());
        let id = response.headers().get("x-ms-operation-id").and_then(|id| id.to_str().ok());
        let Some(id) = id.filter(|_| response.status() == 202).map(str::to_owned) else {
            return json(response);
        };
        let mut pause = http::retry_after(&response);
        while started.elapsed() < LONGEST_OPERATION {
            std::thread::sleep(
                pause.unwrap_or(Duration::from_secs(2)).max(Duration::from_millis(100)),
            );
            response = self.send(&self.url(&["operations", &id])?, None)?;
            pause = http::retry_after(&response);
            let state = json(response)?;
            match state["status"].as_str() {
                Some("Succeeded") => return self.get(&["operations", &id, "result"]),
                Some("Failed") => return Err(Error::system(failure(&state))),
                _ => {}
            }
        }
        Err(Error::system("Fabric is still at work after two minutes"))
    }
}

pub fn failure(of: &Value) -> &str {
    of["error"]["message"].as_str().unwrap_or("Fabric gave no reason")
}

pub fn json(response: Response) -> Result<Value> {
    let is_denial = http::is_denial(response.status());
    match runtime()?.block_on(http::text(response)) {
        Ok(text) => Ok(text.parse().unwrap_or_default()),
        Err(error) if is_denial => Err(error.with_hint(
            "the identity needs the workspace's Contributor role, and the tenant must let service principals call Fabric APIs",
        )),
        Err(error) => Err(error),
    }
}
