//! The one source of Entra ID tokens, for storage and for the Fabric API.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::Utc;
use futures::future::BoxFuture;
use reqwest::Method;
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::Mutex;
use url::Url;

use super::location::check_endpoint;
use super::{Credentials, Secret, http};
use crate::error::{At, Error, Result};

const AUTHORITY: &str = "https://login.microsoftonline.com";
const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
/// In seconds. It is also the life of a token that does not state one.
const RENEWAL_MARGIN: i64 = 300;

#[derive(Debug)]
pub struct Identity {
    pub(super) credentials: Credentials,
    /// Where relative paths start.
    pub(super) project: PathBuf,
    tokens: [Mutex<Option<Token>>; 3],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Audience {
    Storage,
    FabricApi,
    Sql,
}

/// Times are Unix seconds, since a monotonic clock stands still while a machine sleeps.
#[derive(Debug)]
struct Token {
    text: Secret,
    renew_at: i64,
    expires_at: i64,
}

impl Audience {
    fn resource(self) -> &'static str {
        match self {
            Self::Storage => "https://storage.azure.com",
            Self::FabricApi => "https://api.fabric.microsoft.com",
            Self::Sql => "https://database.windows.net/",
        }
    }
}

impl Identity {
    pub fn new(credentials: Credentials, project: &Path) -> Self {
        Self { credentials, project: project.to_owned(), tokens: Default::default() }
    }

    /// Boxed, because asking for a token is itself a request.
    pub fn token(&self, audience: Audience) -> BoxFuture<'_, Result<Secret>> {
        Box::pin(async move {
            let mut held = self.tokens[audience as usize].lock().await;
            if let Some(token) =
                held.as_ref().filter(|token| Utc::now().timestamp() < token.renew_at)
            {
                return Ok(token.text.clone());
            }
            match (self.ask(audience).await, held.as_mut()) {
                (Ok(token), _) => Ok(held.insert(token).text.clone()),
                (Err(_), Some(old)) if Utc::now().timestamp() < old.expires_at => {
                    old.renew_at = old.expires_at.min(Utc::now().timestamp() + 30);
                    Ok(old.text.clone())
                }
                (Err(error), _) => Err(error.at(format!("no token for {}", audience.resource()))),
            }
        })
    }

    /// For a token that a server has turned down.
    pub async fn forget(&self, audience: Audience, token: &Secret) {
        self.tokens[audience as usize].lock().await.take_if(|held| held.text == *token);
    }

    async fn ask(&self, audience: Audience) -> Result<Token> {
        let (resource, is_api) = (audience.resource(), audience == Audience::FabricApi);
        let lacks = |key: &str| Error::usage(format!("the `credentials` have no `{key}`"));
        let reply = match &self.credentials {
            Credentials::ServicePrincipal {
                tenant_id,
                client_id,
                client_secret,
                authority_host,
            } => {
                let proof =
                    [("client_id", client_id.as_str()), ("client_secret", &client_secret.0)];
                sign_in(authority_host.as_ref().map(Url::as_str), tenant_id, &proof, resource)
                    .await?
            }
            Credentials::WorkloadIdentity {} => {
                let assertion = self.read(variable("AZURE_FEDERATED_TOKEN_FILE")?.as_ref())?;
                let proof = [
                    ("client_id", &*variable("AZURE_CLIENT_ID")?),
                    ("client_assertion", assertion.trim()),
                    (
                        "client_assertion_type",
                        "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
                    ),
                ];
                let authority = variable("AZURE_AUTHORITY_HOST").ok();
                sign_in(authority.as_deref(), &variable("AZURE_TENANT_ID")?, &proof, resource)
                    .await?
            }
            Credentials::ManagedIdentity { client_id } => {
                ask_host(client_id.as_deref(), resource).await?
            }
            Credentials::FabricNotebook {} => {
                ask_notebook(if is_api {
                    "https://analysis.windows.net/powerbi/api"
                } else {
                    resource
                })
                .await?
            }
            Credentials::AzureCli { tenant_id } => {
                let mut command = vec![
                    "az",
                    "account",
                    "get-access-token",
                    "--query",
                    "accessToken",
                    "--output",
                    "tsv",
                    "--resource",
                    resource,
                ];
                command.extend(tenant_id.iter().flat_map(|tenant| ["--tenant", tenant]));
                self.run(&command, resource).await?
            }
            Credentials::TokenCommand { command } => {
                self.run(&Vec::from_iter(command.iter().map(String::as_str)), resource).await?
            }
            Credentials::Token { api_token, .. } if is_api => {
                api_token.clone().ok_or_else(|| lacks("api_token"))?.0
            }
            Credentials::Token { token, .. } => token.0.clone(),
            Credentials::TokenFile { api_token_file, .. } if is_api => {
                self.read(api_token_file.as_ref().ok_or_else(|| lacks("api_token_file"))?)?
            }
            Credentials::TokenFile { token_file, .. } => self.read(token_file)?,
            _ => return Err(Error::usage("these `credentials` give no token")),
        };
        Token::of_reply(&reply)
    }

    fn read(&self, file: &Path) -> Result<String> {
        std::fs::read_to_string(self.project.join(file)).at(file.display())
    }

    async fn run(&self, command: &[&str], resource: &str) -> Result<String> {
        let (program, arguments) =
            command.split_first().ok_or_else(|| Error::usage("`command` is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).env("FRESHET_TOKEN_RESOURCE", resource).current_dir(&self.project);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output =
            tokio::time::timeout(Duration::from_mins(1), output).await.at(program)?.at(program)?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let said = said.trim().lines().last().unwrap_or_default();
            return Err(Error::system(format!("{program} ended with {}: {said}", output.status)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

impl Token {
    /// A reply is a bare token, or JSON with `access_token`.
    fn of_reply(reply: &str) -> Result<Self> {
        let (json, now) = (reply.parse::<Value>().unwrap_or_default(), Utc::now().timestamp());
        let text = json["access_token"].as_str().unwrap_or(reply).trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"') {
            return Err(Error::system("what came back is not a token"));
        }
        let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        let claimed = || {
            let claims = BASE64_URL_SAFE_NO_PAD.decode(text.split('.').nth(1)?).ok()?;
            number(&serde_json::from_slice::<Value>(&claims).ok()?["exp"])
        };
        let stated =
            number(&json["expires_on"]).or(number(&json["expires_in"]).map(|life| now + life));
        let expires_at = stated.or_else(claimed).unwrap_or(now + RENEWAL_MARGIN);
        if expires_at < now {
            return Err(Error::system("the token has expired")
                .with_hint("a fixed `token` cannot be renewed; token_file and token_command can"));
        }
        let renew_at = expires_at - RENEWAL_MARGIN.min((expires_at - now + 1) / 2);
        Ok(Self { text: Secret(text.to_owned()), renew_at, expires_at })
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .map_err(|_| Error::usage(format!("the environment variable {name} is not set")))
}

async fn sign_in(
    authority: Option<&str>,
    tenant: &str,
    proof: &[(&str, &str)],
    resource: &str,
) -> Result<String> {
    let mut url = Url::parse(authority.unwrap_or(AUTHORITY))?;
    check_endpoint(&url, true)?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend([tenant, "oauth2", "v2.0", "token"]);
    }
    let scope = format!("{resource}/.default");
    let form = [&[("grant_type", "client_credentials"), ("scope", &scope)], proof].concat();
    http::text(http::send(|| Ok(http::request(Method::POST, &url)?.form(&form)), None).await?).await
}

/// App Service and Container Apps name an endpoint, and virtual machines have a fixed one.
async fn ask_host(client_id: Option<&str>, resource: &str) -> Result<String> {
    let (url, version, header) = match variable("IDENTITY_ENDPOINT") {
        Ok(url) => (url, "2019-08-01", ("x-identity-header", variable("IDENTITY_HEADER")?)),
        Err(_) => (METADATA_SERVICE.to_owned(), "2018-02-01", ("metadata", "true".to_owned())),
    };
    let query =
        [("api-version", Some(version)), ("resource", Some(resource)), ("client_id", client_id)];
    get(&url, &query, &[header]).await
}

async fn ask_notebook(resource: &str) -> Result<String> {
    let setting = |name| {
        variable(&format!("AZURE_FABRIC_{name}")).map_err(|error| {
            error.with_hint(
                "a Python notebook sets it; in a Spark notebook, pass tokens with type = \"token\"",
            )
        })
    };
    let url = setting("TOKEN_SERVICE_URL")?;
    let headers = [
        ("x-ms-partner-token", setting("SESSION_TOKEN")?),
        ("x-ms-cluster-identifier", setting("CLUSTER_IDENTIFIER")?),
        ("x-ms-workload-resource-moniker", setting("CLUSTER_IDENTIFIER")?),
        ("x-ms-proxy-host", setting("WORKLOAD_HOST")?),
    ];
    get(&url, &[("resource", Some(resource))], &headers).await
}

async fn get(
    url: &str,
    query: &[(&str, Option<&str>)],
    headers: &[(&str, String)],
) -> Result<String> {
    let url = Url::parse(url)?;
    let query: Vec<_> = query.iter().filter_map(|&(key, value)| Some((key, value?))).collect();
    let build = || {
        let request = http::request(Method::GET, &url)?.query(&query);
        Ok(headers.iter().fold(request, |request, (name, value)| request.header(*name, value)))
    };
    http::text(http::send(build, None).await?).await
}
