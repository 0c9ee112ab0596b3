use std::collections::HashMap;

use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::{Request, SECRET, World, error, reply};

impl World {
    pub fn issue(&mut self, audience: &str) -> String {
        let end = chrono::Utc::now().timestamp() + self.token_seconds;
        self.tokens_issued += 1;
        let claims =
            BASE64_URL_SAFE_NO_PAD.encode(json!({"aud": audience, "exp": end}).to_string());
        let token = format!("eyJ0b2tlbg.{claims}.{}", self.tokens_issued);
        self.tokens.insert(token.clone(), (audience.to_owned(), end));
        token
    }

    pub(super) fn entra(&mut self, request: &Request) -> Response {
        let form: HashMap<_, _> = url::form_urlencoded::parse(&request.body).collect();
        let (field, resource) =
            (|name| form.get(name).map_or("", AsRef::as_ref), request.parameter("resource"));
        match request.parts()[..] {
            ["tenant", "oauth2", "v2.0", "token"] => {
                let is_federated = field("client_assertion") == SECRET
                    && field("client_assertion_type").ends_with(":jwt-bearer");
                if field("grant_type") != "client_credentials"
                    || field("client_id") != "app"
                    || !is_federated && field("client_secret") != SECRET
                {
                    return reply(
                        401,
                        json!({"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret provided.\r\nTrace ID: 1"}),
                    );
                }
                let token = self.issue(field("scope").strip_suffix("/.default").unwrap());
                reply(200, json!({"access_token": token, "expires_in": self.token_seconds}))
            }
            ["identity"] if request.header("x-identity-header") == SECRET => {
                let end = chrono::Utc::now().timestamp() + self.token_seconds;
                reply(
                    200,
                    json!({"access_token": self.issue(resource), "expires_on": end.to_string()}),
                )
            }
            ["notebook"] if request.header("x-ms-partner-token") == SECRET => self
                .issue(
                    &resource
                        .replace("analysis.windows.net/powerbi/api", "api.fabric.microsoft.com"),
                )
                .into_response(),
            _ => error(400, "BadRequest"),
        }
    }
}
