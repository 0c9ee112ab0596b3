//! Where a project's destination lies. A store's files can be read in the project's `lake` folder.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

use super::fabric::{self, Fabric};
use super::warehouse::Warehouse;

/// `tests/peers/run` starts the servers with this.
const KEY: &str = "ZnJlc2hldC10ZXN0cw==";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Local,
    /// Local, with each run cut into three shards.
    Sharded,
    OneLake,
    /// With throttling, revoked tokens and lost replies.
    UnrulyOneLake,
    Azurite,
    S3,
    DuckDb,
    /// An emulator.
    Snowflake,
}

pub enum Store {
    Local,
    OneLake(Fabric),
    Warehouse(Warehouse),
    Server { url: String, keys: String, objects: Arc<dyn ObjectStore> },
}

fn block_on<T>(work: impl Future<Output = object_store::Result<T>>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work).unwrap()
}

impl Store {
    pub fn start(kind: Kind, project: &Path) -> Self {
        let (prefix, endpoint) = (uuid::Uuid::new_v4().to_string(), |name| {
            std::env::var(name).expect("tests/peers/run sets it")
        });
        match kind {
            Kind::Local | Kind::Sharded => Self::Local,
            Kind::DuckDb => Self::Warehouse(Warehouse::duckdb(project)),
            Kind::Snowflake => Self::Warehouse(Warehouse::snowflake()),
            Kind::OneLake | Kind::UnrulyOneLake => {
                let fabric = Fabric::start(project.join("onelake"));
                fabric.world().chaos =
                    (kind == Kind::UnrulyOneLake).then(|| fastrand::Rng::with_seed(1));
                std::os::unix::fs::symlink("onelake/Files/lake", project.join("lake")).unwrap();
                Self::OneLake(fabric)
            }
            Kind::Azurite => {
                let endpoint = endpoint("AZURITE_URL");
                let builder = MicrosoftAzureBuilder::new()
                    .with_account("freshet")
                    .with_container_name("tests")
                    .with_access_key(KEY);
                let objects =
                    builder.with_endpoint(endpoint.clone()).with_allow_http(true).build().unwrap();
                Self::Server {
                    url: format!("abfss://tests@freshet.dfs.core.windows.net/{prefix}"),
                    keys: format!(
                        "endpoint = '{endpoint}'\ncredentials = {{ type = 'account_key', account_key = '{KEY}' }}"
                    ),
                    objects: Arc::new(PrefixStore::new(objects, prefix)),
                }
            }
            Kind::S3 => {
                let endpoint = endpoint("S3_URL");
                let builder = AmazonS3Builder::new()
                    .with_bucket_name("tests")
                    .with_access_key_id("freshet")
                    .with_secret_access_key(KEY);
                let objects =
                    builder.with_endpoint(&endpoint).with_allow_http(true).build().unwrap();
                Self::Server {
                    url: format!("s3://tests/{prefix}"),
                    keys: format!(
                        "endpoint = '{endpoint}'\ncredentials = {{ type = 'access_key', access_key_id = 'freshet', secret_access_key = '{KEY}' }}"
                    ),
                    objects: Arc::new(PrefixStore::new(objects, prefix)),
                }
            }
        }
    }

    /// The job keys that name a folder of the store.
    pub fn keys(&self, folder: &str) -> String {
        match self {
            Self::Local => format!("url = '{folder}'"),
            Self::Warehouse(warehouse) => warehouse.keys(),
            Self::OneLake(fabric) => {
                format!(
                    "url = '{}'\n{}\n{}",
                    fabric::url_of(&format!("Files/{folder}")),
                    fabric.endpoints(),
                    fabric.credentials()
                )
            }
            Self::Server { url, keys, .. } => format!("url = '{url}/{folder}'\n{keys}"),
        }
    }

    pub fn put(&self, project: &Path, path: &str, content: Vec<u8>) {
        let file = match self {
            Self::Server { objects, .. } => {
                let key = object_store::path::Path::parse(path).unwrap();
                return drop(block_on(objects.put(&key, content.into())));
            }
            Self::OneLake(_) => project.join("onelake/Files").join(path),
            Self::Local | Self::Warehouse(_) => project.join(path),
        };
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }

    pub fn mirror_lake(&self, project: &Path) {
        let Self::Server { objects, .. } = self else { return };
        let listed: Vec<_> = block_on(objects.list(Some(&"lake".into())).try_collect());
        for object in
            listed.iter().filter(|object| !project.join(object.location.as_ref()).exists())
        {
            let bytes = block_on(async { objects.get(&object.location).await?.bytes().await });
            Self::Local.put(project, object.location.as_ref(), bytes.to_vec());
        }
    }
}
