//! A system at several addresses, and finding one that answers.
//!
//! Replicas are one service, so any will do. The routers of a cluster each attest their own number
//! and keep their own log, so an address stands for one of them.

use std::{sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::timeout};

use crate::{description::REMOVED, error::Error, profile::Profile};

/// How long an address may take before the next is tried beside it.
const HEAD_START: Duration = Duration::from_secs(3);

impl Profile {
    /// One profile for each address of `system`, in the order of the file.
    pub fn nodes(&self, system: &str) -> Result<Vec<Self>, Error> {
        let addresses = self.description.system(system)?.addresses().enumerate();
        let node = |(index, _)| {
            let mut node = self.clone();
            node.description = Arc::new(self.description.node(system, index)?);
            Ok(node)
        };
        addresses.filter(|(_, address)| *address != REMOVED).map(node).collect()
    }

    /// Where to look for `system`: at any replica, from a random one on, or at the first router.
    pub(crate) fn candidates(&self, system: &str) -> Result<Vec<Self>, Error> {
        let section = self.description.system(system)?;
        if section.more_addresses.is_empty() {
            return Ok(vec![self.clone()]);
        }
        if self.description.router(system).is_none() {
            return self.nodes_from_random(system);
        }
        let mut nodes = self.nodes(system)?;
        nodes.retain(|node| node.address(system) == section.first_address());
        Ok(nodes)
    }

    /// The [nodes](Self::nodes) in their order, but beginning with a random one.
    pub(crate) fn nodes_from_random(&self, system: &str) -> Result<Vec<Self>, Error> {
        let mut nodes = self.nodes(system)?;
        let random = cloister_seal::random().map_or(0, u16::from_le_bytes);
        let first = usize::from(random) % nodes.len();
        nodes.rotate_left(first);
        Ok(nodes)
    }

    pub(crate) fn address(&self, system: &str) -> &str {
        self.description.systems.get(system).map_or("", |section| section.first_address())
    }
}

/// The place among `nodes`, and the outcome, of the first `attempt` that works.
///
/// One that is away or not trusted is passed over. Any other error is final: a refusal holds
/// everywhere, and a service that went back must not go unnoticed because another answers.
pub(crate) async fn first_answer<T, F>(
    mut nodes: Vec<Profile>,
    attempt: impl Fn(Profile) -> F,
) -> Result<(usize, T), Error>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    if nodes.len() == 1 {
        return Ok((0, attempt(nodes.remove(0)).await?));
    }
    let (mut untried, mut running) = (nodes.into_iter().enumerate(), JoinSet::new());
    let mut failure = None::<Error>;
    loop {
        if let Some((index, node)) = untried.next() {
            let attempt = attempt(node);
            running.spawn(async move { Ok((index, attempt.await?)) });
        }
        let outcome = match timeout(HEAD_START, running.join_next()).await {
            Err(_) => continue,
            Ok(None) => return Err(failure.unwrap_or(Error::Protocol)),
            Ok(Some(joined)) => {
                joined.unwrap_or_else(|error| Err(Error::Disconnected(error.to_string())))
            }
        };
        match outcome {
            Err(error) if error.is_transient() => {
                // The caller may then try again, which an untrusted address must not prevent.
                failure = failure.filter(Error::is_transient).or(Some(error));
            }
            Err(error @ Error::Untrusted { .. }) => failure = failure.or(Some(error)),
            outcome => return outcome,
        }
    }
}
