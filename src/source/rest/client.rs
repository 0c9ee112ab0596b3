//! Sends a request: signed, paced, redirected, and again if it meets a passing fault.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, LOCATION};
use reqwest::{RequestBuilder, StatusCode};
use tokio::time::Instant;
use url::Url;

use super::oauth::Tokens;
use super::request::{Request, set_param};
use crate::error::{Error, Kind, Result};
use crate::job::Secrets;
use crate::job::rest::{Auth, Endpoint, KeyLocation, OAuth, RestConfig};
use crate::parallel::lock;
use crate::storage::{Secret, http};

const MAX_REDIRECTS: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_mins(15);

pub struct Client {
    pub config: Arc<RestConfig>,
    project: PathBuf,
    pub secrets: Secrets,
    tokens: Mutex<Vec<Arc<Tokens>>>,
    /// No request starts before this.
    next_start: Mutex<Instant>,
    successes: AtomicU64,
}

pub struct Reply {
    /// After redirects, and without credentials.
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub status: StatusCode,
    token: Option<Secret>,
}

impl Client {
    pub fn new(config: Arc<RestConfig>, project: &Path, secrets: Secrets) -> Self {
        let (tokens, successes) = Default::default();
        Self {
            config,
            project: project.to_owned(),
            secrets,
            tokens,
            next_start: Instant::now().into(),
            successes,
        }
    }

    /// None for a reply that `response_actions` ignores.
    pub async fn fetch(&self, mut request: Request, endpoint: &Endpoint) -> Result<Option<Reply>> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(30));
        let backoff = backoff.with_max_times(self.config.max_attempts() - 1).with_jitter();
        let (mut pauses, mut redirects, mut has_renewed, mut successes) =
            (backoff.build(), 0, false, self.successes.load(Relaxed));
        loop {
            self.await_start().await;
            let auth = endpoint.auth.as_ref().filter(|_| request.is_home());
            let (failure, asked) = match self.try_once(&request, auth).await {
                Err(error) if error.kind == Kind::Unavailable => (error, None),
                Err(error) => return Err(error),
                Ok(reply) if endpoint.ignores(reply.status.as_u16(), &reply.body) => {
                    return Ok(None);
                }
                Ok(reply) if reply.status.is_success() => {
                    self.successes.fetch_add(1, Relaxed);
                    return Ok(Some(reply));
                }
                Ok(reply)
                    if let Some(target) =
                        reply.redirection().filter(|_| redirects < MAX_REDIRECTS) =>
                {
                    request.redirect(target, matches!(reply.status.as_u16(), 307 | 308));
                    redirects += 1;
                    continue;
                }
                Ok(Reply { status: StatusCode::UNAUTHORIZED, token: Some(token), .. })
                    if !has_renewed =>
                {
                    for tokens in self.all_tokens() {
                        tokens.forget(&token).await;
                    }
                    has_renewed = true;
                    continue;
                }
                Ok(reply)
                    if http::is_passing(reply.status)
                        || reply.status == StatusCode::FORBIDDEN
                            && reply.asked_wait().is_some() =>
                {
                    // While other requests get through, this one has only lost its turn.
                    if reply.status == StatusCode::TOO_MANY_REQUESTS
                        && std::mem::replace(&mut successes, self.successes.load(Relaxed))
                            != successes
                    {
                        pauses = backoff.build();
                    }
                    (self.refusal(&reply, &request, auth), reply.asked_wait())
                }
                Ok(reply) => return Err(self.refusal(&reply, &request, auth)),
            };
            // The run is not to try it all again.
            let given_up = |why: String| Error::system(format!("{}, {why}", failure.cause));
            let pause = pauses.next().ok_or_else(|| {
                given_up(format!("in the last of {} attempts", self.config.max_attempts()))
            })?;
            match asked {
                Some(wait) if wait > LONGEST_WAIT => {
                    return Err(given_up(format!("and asks to wait {} seconds", wait.as_secs())));
                }
                Some(wait) if !wait.is_zero() => self.hold_back(Instant::now() + wait),
                _ => tokio::time::sleep(pause).await,
            }
            has_renewed = false;
        }
    }

    pub async fn settle(&self) {
        for tokens in self.all_tokens() {
            tokens.settle().await;
        }
    }

    fn all_tokens(&self) -> Vec<Arc<Tokens>> {
        lock(&self.tokens).clone()
    }

    fn tokens_for(&self, keys: &OAuth) -> Arc<Tokens> {
        let mut all = lock(&self.tokens);
        let known = all.iter().find(|tokens| tokens.keys == *keys).cloned();
        known.unwrap_or_else(|| {
            all.push_mut(Tokens::new(keys.clone(), &self.project).into()).clone()
        })
    }

    fn hold_back(&self, until: Instant) {
        let mut next = lock(&self.next_start);
        *next = until.max(*next);
    }

    async fn await_start(&self) {
        let gap =
            self.config.rate_limit.map_or(Duration::ZERO, |rate| rate.1.div_f64(rate.0 as f64));
        loop {
            let until = {
                let (mut next, now) = (lock(&self.next_start), Instant::now());
                if *next <= now {
                    *next = now + gap;
                    return;
                }
                *next
            };
            tokio::time::sleep_until(until).await;
        }
    }

    async fn sign(
        &self,
        request: &Request,
        auth: Option<&Auth>,
    ) -> Result<(RequestBuilder, Option<Secret>)> {
        let mut url = request.url.clone();
        if let Some(Auth::ApiKey { api_key, name, location: KeyLocation::Query }) = auth {
            set_param(
                &mut url,
                name.as_deref().unwrap_or("Authorization"),
                &api_key.0.as_str().into(),
            );
        }
        let built = request.build(&url)?;
        let signed = match auth {
            None | Some(Auth::ApiKey { location: KeyLocation::Query, .. }) => built,
            Some(Auth::Bearer { token }) => built.bearer_auth(&token.0),
            Some(Auth::ApiKey { api_key, name, location }) => {
                match (location, name.as_deref().unwrap_or(AUTHORIZATION.as_str())) {
                    (KeyLocation::Cookie, name) => {
                        built.header(COOKIE, format!("{name}={}", api_key.0))
                    }
                    (_, name) => built.header(name, &api_key.0),
                }
            }
            Some(Auth::HttpBasic { username, password }) => {
                built.basic_auth(&username.0, password.as_ref().map(|password| &password.0))
            }
            Some(Auth::Oauth2ClientCredentials(keys) | Auth::Oauth2RefreshToken(keys)) => {
                let token = self.tokens_for(keys).token().await?;
                return Ok((built.bearer_auth(&token.0), Some(token)));
            }
        };
        Ok((signed, None))
    }

    async fn try_once(&self, request: &Request, auth: Option<&Auth>) -> Result<Reply> {
        let ((signed, token), limit, timeout) =
            (self.sign(request, auth).await?, self.config.max_reply_bytes(), self.config.timeout());
        let exchange = async {
            let (mut response, mut body) = (signed.send().await.map_err(http::broken)?, Vec::new());
            while let Some(piece) = response.chunk().await.map_err(http::broken)? {
                if (body.len() + piece.len()) as u64 > limit {
                    return Err(Error::input(format!(
                        "the reply is larger than {}",
                        indicatif::DecimalBytes(limit)
                    ))
                    .with_hint("ask for smaller pages, or raise `max_reply_size`"));
                }
                body.extend_from_slice(&piece);
            }
            Ok(Reply {
                url: request.url.clone(),
                status: response.status(),
                headers: std::mem::take(response.headers_mut()),
                body,
                token,
            })
        };
        let late = |_| {
            Error::new(
                Kind::Unavailable,
                format!("no whole reply within the `timeout` of {timeout}"),
            )
        };
        tokio::time::timeout(timeout.0, exchange).await.map_err(late)?
    }

    /// Masks what a server could have repeated, and only then cuts the cause short.
    pub fn fit_to_show(&self, error: Error, reply: &Reply, auth: Option<&Auth>) -> Error {
        let mut secrets = self.secrets.clone();
        if let Some(Auth::HttpBasic { username, password }) = auth {
            let password = password.as_ref().map_or("", |password| &password.0);
            secrets.add(&BASE64_STANDARD.encode(format!("{}:{password}", username.0)), "…");
            // Some APIs take their key as the user's name.
            secrets.add(&username.0, "…");
        }
        reply.token.iter().for_each(|token| secrets.add(&token.0, "…"));
        let cause = secrets.hide(&error.cause);
        let words = cause.split(|letter: char| letter.is_whitespace() || letter.is_control());
        error.with_cause(format!(
            "{:.400}",
            Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
        ))
    }

    fn refusal(&self, reply: &Reply, request: &Request, auth: Option<&Auth>) -> Error {
        let cause = format!("the server answered {}: {}", reply.status, reply.start());
        let error =
            self.fit_to_show(Error::system(cause.trim_end_matches([':', ' '])), reply, auth);
        match reply.status.as_u16() {
            401 | 403 if !request.is_home() => error.with_hint(format!("a link or redirect led to {request}, which gets no credentials; if that is the API, make it the `base_url`")),
            401 | 403 => error.with_hint(hint_for_refused(auth)),
            status @ 400..=499 => error.with_hint(format!("check the endpoint; to pass over such replies, set response_actions = [{{ status_code = {status}, action = \"ignore\" }}]")),
            300..=399 => error.with_hint(format!("at most {MAX_REDIRECTS} redirects are followed")),
            _ => error,
        }
    }
}

fn hint_for_refused(auth: Option<&Auth>) -> &'static str {
    match auth {
        None => "the API may need an `auth`, or other `headers`",
        Some(Auth::Bearer { token: secret } | Auth::ApiKey { api_key: secret, .. })
            if secret.0.is_empty() =>
        {
            "the secret in `auth` is empty; check the variable or the file that it comes from"
        }
        Some(Auth::Bearer { token: secret } | Auth::ApiKey { api_key: secret, .. })
            if secret.0.starts_with('$') =>
        {
            "the secret in `auth` starts with `$`; a variable needs braces, as in ${NAME}"
        }
        Some(_) => {
            "check `auth`: its secret may have expired, or lack rights; a daemon reads ${file:PATH} again after a failure, but needs a restart for a new ${NAME}"
        }
    }
}

impl Reply {
    pub fn start(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body[..self.body.len().min(16 << 10)])
    }

    /// GitHub names the Unix second at which a used-up limit is reset.
    fn asked_wait(&self) -> Option<Duration> {
        let number = |name| self.headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
        let reset =
            number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let until_reset = || {
            u64::try_from(reset?.saturating_sub(chrono::Utc::now().timestamp() - 1))
                .ok()
                .map(Duration::from_secs)
        };
        http::asked_wait(&self.headers).or_else(until_reset)
    }

    fn redirection(&self) -> Option<Url> {
        self.url
            .join(
                self.headers
                    .get(LOCATION)
                    .filter(|_| self.status.is_redirection())?
                    .to_str()
                    .ok()?,
            )
            .ok()
    }
}
