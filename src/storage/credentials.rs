//! The `credentials` of a cloud location. Each kind is named, so nothing is ever a fallback.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Service;
use crate::error::{Error, Result};

/// A value that no message shows.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Credentials {
    /// An Entra ID application with a secret.
    ServicePrincipal {
        tenant_id: String,
        client_id: String,
        client_secret: Secret,
        authority_host: Option<Url>,
    },
    /// The identity of the Azure host.
    ManagedIdentity { client_id: Option<String> },
    /// A federated token, by the `AZURE_*` variables.
    WorkloadIdentity {},
    /// Whoever is signed in to `az`.
    AzureCli { tenant_id: Option<String> },
    /// The identity of a Python notebook in Fabric.
    FabricNotebook {},
    /// Fixed Entra ID tokens, which cannot be renewed.
    Token { token: Secret, api_token: Option<Secret> },
    /// Entra ID tokens in files, which are read again as they near their end.
    TokenFile { token_file: PathBuf, api_token_file: Option<PathBuf> },
    /// A program that prints a token for the audience in `FRESHET_TOKEN_RESOURCE`.
    TokenCommand { command: Vec<String> },
    /// The key of an Azure storage account.
    AccountKey { account_key: Secret },
    /// A shared access signature for Azure Storage.
    Sas { sas_token: Secret },
    /// A key for S3.
    AccessKey { access_key_id: String, secret_access_key: Secret, session_token: Option<Secret> },
    /// The `AWS_*` variables of a key, a web identity or a container's role.
    AwsEnvironment {},
    /// A key file for Google Cloud Storage.
    ServiceAccount { key_file: PathBuf },
    /// The machine's metadata service, for S3 or Google Cloud Storage.
    Instance {},
    /// For public data.
    Anonymous {},
}

impl Credentials {
    /// Whether they give Entra ID tokens.
    pub fn is_entra(&self) -> bool {
        use Credentials::*;
        matches!(
            self,
            ServicePrincipal { .. }
                | ManagedIdentity { .. }
                | WorkloadIdentity {}
                | AzureCli { .. }
                | FabricNotebook {}
                | Token { .. }
                | TokenFile { .. }
                | TokenCommand { .. }
        )
    }

    pub(super) fn for_service(given: Option<Self>, service: Service) -> Result<Self> {
        use Credentials::*;
        let entra = "service_principal, managed_identity, workload_identity, azure_cli, fabric_notebook, token, token_file or token_command";
        let (fits, types): (fn(&Self) -> bool, _) = match service {
            Service::OneLake => (Self::is_entra, entra.to_owned()),
            Service::Azure => (
                |own| {
                    own.is_entra() || matches!(own, AccountKey { .. } | Sas { .. } | Anonymous {})
                },
                format!("account_key, sas, anonymous, {entra}"),
            ),
            Service::S3 => (
                |own| {
                    matches!(own, AccessKey { .. } | AwsEnvironment {} | Instance {} | Anonymous {})
                },
                "access_key, aws_environment, instance or anonymous".to_owned(),
            ),
            Service::Gcs => (
                |own| matches!(own, ServiceAccount { .. } | Instance {} | Anonymous {}),
                "service_account, instance or anonymous".to_owned(),
            ),
        };
        let problem = match given {
            Some(given) if fits(&given) => return Ok(given),
            Some(_) => format!("{service} does not take this type of `credentials`"),
            None => format!("{service} needs `credentials`"),
        };
        Err(Error::usage(problem)
            .with_hint(format!("set credentials = {{ type = \"…\" }} to one of {types}")))
    }
}
