//! Posts news to Teams, Slack or anything else that takes JSON. It never holds a job up.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc::{Sender, channel};
use url::Url;

use super::Mailbox;
use crate::error::{Error, Result};
use crate::job::DaemonSettings;
use crate::storage::{Secret, http, runtime};

const QUEUE: usize = 1000;
const MAX_LETTERS: usize = 3000;
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(10), Duration::from_mins(1)];

pub struct Webhook(Sender<(Url, String)>);

/// The URL is its own secret, so no message holds its path.
pub fn check(settings: &DaemonSettings) -> Result<()> {
    match settings
        .webhook
        .as_ref()
        .map(|url| Url::parse(&url.0).is_ok_and(|url| url.scheme().starts_with("http")))
    {
        Some(false) => Err(Error::usage("`webhook` is not an https:// URL")),
        _ => Ok(()),
    }
}

impl Webhook {
    pub fn start(mailbox: Mailbox) -> Result<Self> {
        let (sender, mut queue) = channel::<(Url, String)>(QUEUE);
        runtime()?.spawn(async move {
            while let Some((url, news)) = queue.recv().await {
                if let Err(error) = deliver(&url, &news).await {
                    mailbox
                        .post(|supervisor| supervisor.complain("the webhook was not told", error));
                }
            }
        });
        Ok(Self(sender))
    }

    pub fn send(&self, url: &Secret, news: String) {
        let _ = Url::parse(&url.0).map(|url| self.0.try_send((url, news)));
    }

    /// An empty message is taken from the queue once all before it are delivered.
    pub fn flush(&self) {
        let _ = Url::parse("about:").map(|nowhere| self.0.try_send((nowhere, String::new())));
        (0..200)
            .take_while(|_| self.0.capacity() < QUEUE)
            .for_each(|_| std::thread::sleep(Duration::from_millis(10)));
    }
}

async fn deliver(url: &Url, news: &str) -> Result<()> {
    let (body, mut outcome) = (body(url, news), Ok(()));
    for pause in PAUSES.into_iter().filter(|_| !news.is_empty()) {
        tokio::time::sleep(pause).await;
        outcome = match http::send(|| Ok(http::request(Method::POST, url)?.json(&body)), None).await
        {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => {
                return Err(Error::system(format!("it answered {}", response.status())));
            }
            Err(_) => Err(Error::system("it does not answer, or keeps failing")),
        };
    }
    outcome
}

/// Slack reads `text`, and a Teams workflow the card. Neither takes a file's name for markup.
fn body(url: &Url, news: &str) -> Value {
    let news: String = "freshet: ".chars().chain(news.chars().take(MAX_LETTERS)).collect();
    let mut body = json!({"text": news.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false});
    if url.host_str() != Some("hooks.slack.com") {
        let lines = news.lines().map(
            |line| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}),
        );
        let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": Vec::from_iter(lines)});
        body["type"] = "message".into();
        body["attachments"] =
            json!([{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]);
    }
    body
}
