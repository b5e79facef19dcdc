//! Lists objects a page at a time.

use std::time::Duration;

use kube::api::{ListParams, VersionMatch};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::ConnectionId;
use crate::{ApiError, Client, Source};

/// A point in the API server's history. It means nothing over another connection, since that may
/// lead to a server whose etcd was restored.
#[derive(Clone, Debug, Default)]
pub(crate) struct Position {
    pub(crate) version: String,
    pub(crate) connection: Option<ConnectionId>,
}

/// A list under way. The server makes the next page while the caller reads this one.
pub(crate) struct Pages {
    client: Client,
    source: Source,
    next: JoinSet<Result<Page, ApiError>>,
    /// Known once the first page is.
    pub(crate) position: Position,
}

#[derive(Deserialize)]
struct Page {
    metadata: Header,
    items: Option<Vec<Box<RawValue>>>,
    #[serde(skip)]
    connection: Option<ConnectionId>,
}

/// The metadata by which lists and watches keep their place.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Header {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) resource_version: String,
    r#continue: String,
}

impl Header {
    pub(crate) fn of(object: &RawValue) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Header,
        }
        parse::<Object>(object.get().as_bytes()).map(|object| object.metadata)
    }

    pub(crate) fn key(&self) -> lodestone_crds::Key {
        lodestone_crds::Key::new(&self.namespace, &self.name)
    }
}

impl Pages {
    pub(crate) fn start(client: &Client, source: &Source) -> Self {
        let (client, source) = (client.clone(), source.clone());
        let mut pages =
            Self { client, source, next: JoinSet::new(), position: Position::default() };
        pages.ask(None);
        pages
    }

    /// The objects of the next page.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, ApiError> {
        let Some(page) = self.next.join_next().await else { return Ok(None) };
        let Page { metadata, items, connection } = page.expect("fetching a page does not panic")?;
        if self.position.version.is_empty() {
            self.position = Position { version: metadata.resource_version, connection };
        }
        if connection != self.position.connection {
            return Err(ApiError::Reconnected);
        }
        if !metadata.r#continue.is_empty() {
            self.ask(Some(metadata.r#continue));
        }
        Ok(Some(items.unwrap_or_default()))
    }

    fn ask(&mut self, continue_token: Option<String>) {
        let mut params = ListParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            limit: Some(self.source.page_size),
            continue_token,
            ..ListParams::default()
        };
        if self.source.may_lag && params.continue_token.is_none() {
            // Not version 0, for which the server ignores the limit.
            params = params.at("1").matching(VersionMatch::NotOlderThan);
        }
        self.next.spawn(fetch(self.client.clone(), self.source.clone(), params));
    }
}

/// Repeats a page that the server is too busy for, after the time that it gives.
async fn fetch(client: Client, source: Source, params: ListParams) -> Result<Page, ApiError> {
    let mut refusals = 0;
    loop {
        let call = async {
            let request = source.request.list(&params).map_err(kube::Error::BuildRequest)?;
            let (head, body) = client.open(request).await?.into_parts();
            let connection = head.extensions.get().copied();
            Ok(Page { connection, ..parse(&body.collect_bytes().await?)? })
        };
        let result = timeout(PAGE_TIMEOUT, call).await.unwrap_or(Err(ApiError::Timeout));
        match result.as_ref().err().and_then(ApiError::retry_after) {
            Some(pause) if refusals < MOST_REFUSALS => sleep(pause).await,
            _ => return result,
        }
        refusals += 1;
    }
}

impl Source {
    /// Lists the objects once, as `T`, which may name just the fields of interest. One that cannot
    /// be read is logged and left out.
    pub async fn list<T: DeserializeOwned>(&self, client: &Client) -> Result<Vec<T>, ApiError> {
        self.list_trimmed(client, Some).await
    }

    /// [`Self::list`], which keeps only what `trim` makes of each object.
    pub async fn list_trimmed<K: DeserializeOwned, T>(
        &self,
        client: &Client,
        trim: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let (mut pages, mut objects) = (Pages::start(client, self), Vec::new());
        while let Some(page) = pages.next().await? {
            objects.extend(page.iter().filter_map(|object| trim(self.read(object)?)));
        }
        Ok(objects)
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(text).map_err(|error| {
        ApiError::Transport(format!("its answer is garbled at column {}", error.column()))
    })
}

/// A page may be slow. A dead HTTP/2 connection is noticed sooner, by its pings.
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_REFUSALS: u32 = 10;
