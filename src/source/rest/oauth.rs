//! OAuth2 access tokens, from client credentials or from a refresh token.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::Utc;
use reqwest::Method;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::sync::Mutex;

use crate::error::{At, Error, Result};
use crate::job::Secrets;
use crate::job::rest::{ClientAuth, OAuth};
use crate::storage::{Secret, http};

pub struct Tokens {
    pub keys: OAuth,
    file: Option<PathBuf>,
    /// With the Unix second at which to renew it.
    held: Arc<Mutex<Option<(Secret, i64)>>>,
}

/// A refresh token's file, locked against other jobs and with its next version ready to be filled.
struct TokenFile {
    path: PathBuf,
    next: NamedTempFile,
    _lock: File,
}

impl Tokens {
    pub fn new(keys: OAuth, project: &Path) -> Self {
        Self {
            file: keys.token_file.as_ref().map(|file| project.join(file)),
            keys,
            held: Arc::default(),
        }
    }

    pub async fn token(self: Arc<Self>) -> Result<Secret> {
        let mut held = self.held.clone().lock_owned().await;
        if let Some((token, _)) =
            held.as_ref().filter(|(_, renew_at)| Utc::now().timestamp() < *renew_at)
        {
            return Ok(token.clone());
        }
        // A task of its own, since a new refresh token must be stored even if nobody waits any more.
        tokio::spawn(
            async move { Ok(held.insert(self.ask().await.at("no access token")?).0.clone()) },
        )
        .await?
    }

    /// For a token that the server has turned down.
    pub async fn forget(&self, token: &Secret) {
        self.held.lock().await.take_if(|(held, _)| held == token);
    }

    /// Waits for a renewal that is under way.
    pub async fn settle(&self) {
        drop(self.held.lock().await);
    }

    async fn ask(&self) -> Result<(Secret, i64)> {
        let (keys, path) = (&self.keys, self.file.clone());
        let file = tokio::task::spawn_blocking(|| path.map(TokenFile::lock).transpose()).await??;
        let refresh =
            file.as_ref().map(|file| file.read(keys.refresh_token.as_ref())).transpose()?;
        let secret = keys.client_secret.as_ref().map(|secret| &*secret.0);
        let is_basic = keys.client_auth == ClientAuth::Basic;
        let form = [
            (
                "grant_type",
                Some(if refresh.is_some() { "refresh_token" } else { "client_credentials" }),
            ),
            ("refresh_token", refresh.as_deref()),
            ("scope", keys.scope.as_deref()),
            ("client_id", (!is_basic).then_some(&*keys.client_id)),
            ("client_secret", secret.filter(|_| !is_basic)),
        ];
        let extra = keys.access_token_request_data.iter().map(|(name, value)| (&**name, &*value.0));
        let form = std::collections::BTreeMap::from_iter(
            form.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(extra),
        );
        let build = || {
            let request = http::request(Method::POST, &keys.access_token_url)?
                .header("accept", "application/json")
                .form(&form);
            Ok(if is_basic { request.basic_auth(&keys.client_id, secret) } else { request })
        };
        let reply = async { http::text(http::send(build, None).await?).await }.await.map_err(|error| {
            let mut secrets = Secrets::default();
            refresh.as_deref().into_iter().chain(secret).for_each(|value| secrets.add(value, "…"));
            Error::system(secrets.hide(&error.cause)).with_hint(match refresh {
                Some(_) => "if the refresh token is no longer good, put a new one into the `token_file`",
                None => "check `client_id`, `client_secret` and `client_auth`",
            })
        })?;
        let reply: Value = reply.parse().unwrap_or_default();
        if let Some((file, new)) =
            file.zip(reply["refresh_token"].as_str().filter(|new| !new.is_empty()))
        {
            file.replace(new)?;
        }
        let token = reply["access_token"]
            .as_str()
            .ok_or_else(|| Error::system("the reply has no `access_token`"))?;
        let life =
            reply["expires_in"].as_i64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let life = life.unwrap_or(keys.default_token_expiration.unwrap_or(3600).into());
        Ok((
            Secret(token.to_owned()),
            Utc::now().timestamp().saturating_add(life - (life / 10).min(60)),
        ))
    }
}

impl TokenFile {
    fn lock(path: PathBuf) -> Result<Self> {
        let open = || {
            let folder = path.parent().unwrap_or(&path);
            std::fs::create_dir_all(folder)?;
            let lock = File::create(path.with_added_extension("lock"))?;
            lock.lock()?;
            // It has mode 0600. A token that could not be stored must not be spent.
            Ok::<_, std::io::Error>((lock, NamedTempFile::new_in(folder)?))
        };
        let (_lock, next) = open().at(path.display())?;
        Ok(Self { path, next, _lock })
    }

    fn read(&self, first: Option<&Secret>) -> Result<String> {
        match (std::fs::read_to_string(&self.path), first) {
            (Err(error), Some(first)) if error.kind() == std::io::ErrorKind::NotFound => {
                Ok(first.0.clone())
            }
            (read, _) => Ok(read.at(self.path.display())?.trim().to_owned()),
        }
    }

    fn replace(mut self, token: &str) -> Result<()> {
        self.next
            .write_all(token.as_bytes())
            .and_then(|()| self.next.as_file().sync_all())
            .at(self.path.display())?;
        self.next.persist(&self.path).at(self.path.display())?;
        Ok(File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?)
    }
}
