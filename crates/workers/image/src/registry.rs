//! Asking a registry for something: tokens, redirects and its errors.

use std::io;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Never};
use cofferdam_policy::ImageName;
use cofferdam_policy::net::Origin;
use cofferdam_protocol::image::ImageRequest;
use cofferdam_worker::http::{self, Reply, Trouble};
use serde_json::Value;
use url::Url;

use crate::challenge::token_url;
use crate::refusal;

const MAX_REDIRECTS: usize = 8;
const MAX_ERROR_BYTES: usize = 64 << 10;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

pub type Broker = AsyncChannel<ImageRequest, Never>;

/// Why a pull cannot go on.
pub enum Stop {
    /// With where the registry's tokens come from.
    NeedsLogin(Option<Url>),
    Failed(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Registry<'a> {
    pub broker: &'a Broker,
    pub name: &'a ImageName,
    /// Those that are still to be tried.
    pub origins: Vec<Origin>,
    pub token: Option<String>,
}

/// Gives up on a registry that has fallen silent.
pub async fn patiently<T>(work: impl Future<Output = Result<T, Trouble>>) -> io::Result<T> {
    match tokio::time::timeout(SILENCE_TIMEOUT, work).await {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(Trouble::NotSent(refusal))) => Err(io::Error::other(refusal.to_string())),
        Ok(Err(Trouble::Broken(why))) => Err(io::Error::other(why)),
        Err(_) => Err(io::Error::other("the registry has stopped answering")),
    }
}

impl Registry<'_> {
    /// A successful response for `path`, which is beneath the repository.
    pub async fn get(&mut self, path: &str) -> Result<Reply, Stop> {
        let mut reply = self.get_once(path).await?;
        let challenge = reply.header("www-authenticate").unwrap_or_default();
        let realm = token_url(&challenge, self.name.repository());
        if let Some(realm) = realm.as_ref().filter(|_| reply.status == 401) {
            let token = self.get_token(realm).await;
            self.token = Some(token.map_err(|_| Stop::NeedsLogin(Some(realm.clone())))?);
            reply = self.get_once(path).await?;
        }
        match reply.status {
            200 => Ok(reply),
            401 => Err(Stop::NeedsLogin(realm)),
            403 if realm.is_some() => Err(Stop::NeedsLogin(realm)),
            _ => Err(complaint(reply).await.into()),
        }
    }

    async fn get_once(&mut self, path: &str) -> io::Result<Reply> {
        loop {
            let url = format!("{}/v2/{}/{path}", self.origins[0], self.name.repository());
            let url = Url::parse(&url).map_err(refusal)?;
            match self.follow(url, self.token.as_deref()).await {
                Err(_) if self.origins.len() > 1 => drop(self.origins.remove(0)),
                reply => {
                    self.origins.truncate(1);
                    return reply;
                }
            }
        }
    }

    pub async fn get_token(&self, realm: &Url) -> io::Result<String> {
        let reply = self.follow(realm.clone(), None).await?;
        if reply.status != 200 {
            return Err(crate::about("no token was given")(complaint(reply).await));
        }
        let body = patiently(reply.body(MAX_ERROR_BYTES)).await?;
        let answer: Value = crate::oci::parse("token", &body)?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token
            .ok_or_else(|| refusal("the registry gave no token"))?
            .into())
    }

    async fn follow(&self, mut url: Url, token: Option<&str>) -> io::Result<Reply> {
        let (first, bearer) = (url.origin(), token.map(|token| format!("Bearer {token}")));
        for _ in 0..MAX_REDIRECTS {
            url.set_fragment(None);
            let (origin, target) = Origin::split_url(url.as_str()).map_err(refusal)?;
            let mut headers = vec![("accept", ACCEPTED)];
            let bearer = bearer.as_deref().filter(|_| url.origin() == first);
            headers.extend(bearer.map(|bearer| ("authorization", bearer)));
            let ask = |exchange| self.broker.send(ImageRequest::Http(exchange));
            let reply = patiently(http::send(ask, "GET", &origin, target, &headers, None)).await?;
            match reply
                .header("location")
                .filter(|_| (300..400).contains(&reply.status))
            {
                Some(next) => url = url.join(&next).map_err(refusal)?,
                // Its challenge would say where the registry's password goes.
                None if url.origin() != first && [401, 403].contains(&reply.status) => {
                    return Err(refusal(format!(
                        "the registry redirects to {origin}, which refuses it ({})",
                        reply.status
                    )));
                }
                None => return Ok(reply),
            }
        }
        Err(refusal(format!(
            "the registry redirects more than {MAX_REDIRECTS} times"
        )))
    }
}

async fn complaint(reply: Reply) -> io::Error {
    let body = patiently(reply.body(MAX_ERROR_BYTES))
        .await
        .unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let said = body["errors"][0]["message"]
        .as_str()
        .map(|message| format!(": {message}"));
    let meaning = match reply.status {
        404 => "the registry does not have it",
        401 | 403 => "the registry refuses it",
        429 => "the registry has had too many requests",
        _ => "the registry has failed",
    };
    refusal(format!(
        "{meaning} ({}{})",
        reply.status,
        said.unwrap_or_default()
    ))
}
