//! Builds the object store of a cloud location, on our own requests and tokens.

use std::sync::Arc;

use async_trait::async_trait;
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{
    AzureAuthorizer, AzureConfigKey, AzureCredentialProvider, MicrosoftAzureBuilder,
};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpResponseBody, HttpService,
};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};
use reqwest::{Body, Response, header};
use url::Url;

use super::log_cache::LogCache;
use super::{Audience, Cloud, Credentials, Identity, Service, http};
use crate::error::{Carried, Error, Result};

pub struct Connection {
    pub store: Arc<dyn ObjectStore>,
    azure: Option<Azure>,
}

struct Azure {
    account: String,
    container: Url,
    credentials: AzureCredentialProvider,
    transport: Transport,
}

#[derive(Debug, Clone)]
struct Transport(Service, Arc<Identity>);

impl Connection {
    pub fn local(store: impl ObjectStore) -> Self {
        Self { store: Arc::new(store), azure: None }
    }

    /// Makes no request.
    pub fn to(cloud: &Cloud) -> Result<Self> {
        let transport = Transport(cloud.service, cloud.identity.clone());
        let (store, azure) = match cloud.service {
            Service::OneLake | Service::Azure => {
                azure(cloud, transport).map(|(store, azure)| (store, Some(azure)))?
            }
            Service::S3 => (s3(cloud, transport)?, None),
            Service::Gcs => (gcs(cloud, transport)?, None),
        };
        Ok(Self { store: Arc::new(LogCache::new(store)), azure })
    }

    /// A file that is not there counts as deleted.
    pub async fn delete(&self, key: Key) -> Result<()> {
        let Some(azure) = &self.azure else {
            return match self.store.delete(&key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => Ok(deleted?),
            };
        };
        // The library sends every delete as a batch, which OneLake rejects.
        let mut url = azure.container.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(key.parts());
        }
        let mut request = ::http::Request::delete(url.as_str()).body(HttpRequestBody::empty())?;
        AzureAuthorizer::new(&*azure.credentials.get_credential().await?, &azure.account)
            .try_authorize(&mut request)?;
        match azure.transport.send(request).await? {
            response if response.status() == 404 => Ok(()),
            response => http::text(response).await.map(drop),
        }
    }
}

fn azure(cloud: &Cloud, transport: Transport) -> Result<(Arc<dyn ObjectStore>, Azure)> {
    let account = cloud.host.split('.').next().unwrap_or_default().to_owned();
    let endpoint = endpoint(cloud)
        .unwrap_or_else(|| format!("https://{}", cloud.host.replacen(".dfs.", ".blob.", 1)));
    let builder = MicrosoftAzureBuilder::new()
        .with_account(&account)
        .with_container_name(&cloud.container)
        .with_endpoint(endpoint.clone())
        .with_http_connector(transport.clone());
    let builder = match &cloud.identity.credentials {
        Credentials::AccountKey { account_key } => builder.with_access_key(&account_key.0),
        Credentials::Sas { sas_token } => builder.with_config(AzureConfigKey::SasKey, &sas_token.0),
        // The transport swaps it for the real one, or for none.
        _ => builder.with_bearer_token_authorization("pending"),
    };
    // Its message may quote the key.
    let store = builder
        .build()
        .map_err(|_| Error::usage("the `account_key` or `sas_token` is malformed"))?;
    let (container, credentials) =
        (Url::parse(&format!("{endpoint}/{}", cloud.container))?, store.credentials().clone());
    Ok((Arc::new(store), Azure { account, container, credentials, transport }))
}

fn s3(cloud: &Cloud, transport: Transport) -> Result<Arc<dyn ObjectStore>> {
    use AmazonS3ConfigKey::*;
    let mut builder = match &cloud.identity.credentials {
        Credentials::AccessKey { access_key_id, secret_access_key, session_token } => {
            let builder = AmazonS3Builder::new()
                .with_access_key_id(access_key_id)
                .with_secret_access_key(&secret_access_key.0);
            session_token.iter().fold(builder, |builder, token| builder.with_token(&token.0))
        }
        Credentials::AwsEnvironment {} => {
            let builder = AmazonS3Builder::from_env();
            let complete = [
                &[AccessKeyId, SecretAccessKey][..],
                &[WebIdentityTokenFile, RoleArn],
                &[ContainerCredentialsRelativeUri],
                &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
            ];
            if !complete
                .iter()
                .any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()))
            {
                return Err(Error::usage("the environment holds no AWS credentials")
                    .with_hint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use type = \"instance\" on EC2"));
            }
            builder
        }
        other => {
            AmazonS3Builder::new().with_skip_signature(matches!(other, Credentials::Anonymous {}))
        }
    };
    for (key, value) in [(Region, cloud.access.region.clone()), (Endpoint, endpoint(cloud))] {
        builder = value.into_iter().fold(builder, |builder, value| builder.with_config(key, value));
    }
    Ok(Arc::new(builder.with_bucket_name(&cloud.container).with_http_connector(transport).build()?))
}

fn gcs(cloud: &Cloud, transport: Transport) -> Result<Arc<dyn ObjectStore>> {
    let builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(&cloud.container)
        .with_http_connector(transport);
    let builder = match &cloud.identity.credentials {
        Credentials::ServiceAccount { key_file } => builder
            .with_service_account_path(cloud.identity.project.join(key_file).to_string_lossy()),
        Credentials::Anonymous {} => {
            // Without a credential, writes would ask the metadata service for one.
            let none = object_store::gcp::GcpCredential { bearer: String::new() };
            builder.with_credentials(Arc::new(object_store::StaticCredentialProvider::new(none)))
        }
        _ => builder,
    };
    Ok(Arc::new(
        endpoint(cloud).iter().fold(builder, |builder, url| builder.with_base_url(url)).build()?,
    ))
}

fn endpoint(cloud: &Cloud) -> Option<String> {
    cloud.access.endpoint.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned())
}

impl Transport {
    /// Gives the replies that the library makes sense of, and words the others itself.
    async fn send(&self, request: HttpRequest) -> Result<Response> {
        let ((mut head, body), Self(service, identity)) = (request.into_parts(), self);
        let signer = identity.credentials.is_entra().then_some((&**identity, Audience::Storage));
        if signer.is_some() || matches!(identity.credentials, Credentials::Anonymous {}) {
            head.headers.remove(header::AUTHORIZATION);
        }
        let url = Url::parse(&head.uri.to_string())?;
        let build = || {
            Ok(http::request(head.method.clone(), &url)?
                .headers(head.headers.clone())
                .body(Body::wrap(body.clone())))
        };
        let response = http::send(build, signer).await?;
        let is_listing = url
            .query_pairs()
            .any(|(key, value)| key == "list-type" || key == "comp" && value == "list");
        let hint = match (response.status().as_u16(), service) {
            (404, _) if is_listing => "check the `url`, and that its bucket or container exists",
            (200..300 | 404 | 409 | 412, _) => return Ok(response),
            (401, _) if signer.is_some() => {
                "the token must be for https://storage.azure.com, and from the tenant that owns the storage"
            }
            (403, Service::OneLake) => {
                "the identity needs the workspace's Contributor role, and the tenant must let outside apps reach OneLake"
            }
            (403, Service::Azure) if signer.is_some() => {
                "the identity needs the Storage Blob Data Contributor role"
            }
            (401 | 403, _) => {
                "check the `credentials`, and that they may list, read, write and delete there"
            }
            (_, Service::S3) => "check the `url`, and that `region` is the bucket's",
            _ => "check the `url`",
        };
        Err(http::refusal(response).await.with_hint(hint))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The library does not repeat what has failed for an unknown reason.
        let response = self
            .send(request)
            .await
            .map_err(|error| HttpError::new(HttpErrorKind::Unknown, Carried(error)))?;
        let cut_short =
            |error| HttpError::new(HttpErrorKind::Interrupted, Carried(http::broken(error)));
        Ok(::http::Response::from(response)
            .map(|body: Body| HttpResponseBody::new(body.map_err(cut_short))))
    }
}
