//! The server behind `cofferdam serve`. It keeps the keys, the quotas, the sandboxes and the templates.
//!
//! It speaks no HTTP. A confined front turns requests into the typed calls that `calls` decides, and
//! each sandbox is a run of its own, whose supervisor `running` starts.
//!
//! Not public API: depend on `cofferdam`.

mod access;
mod base;
mod builds;
mod calls;
mod checks;
mod cluster;
mod copier;
mod copies;
mod disk;
mod front;
mod keys;
mod lifecycle;
mod log;
mod memory;
mod metrics;
mod operator;
mod pausing;
mod pool;
mod quota;
mod running;
mod sandbox;
mod snapshots;
mod store;
mod template;
mod templates;
mod uploads;
mod versions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_confine::cgroup::Hierarchy;
use cofferdam_confine::process_kind;
use cofferdam_policy::{ImageName, Policy};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_state::HostEnv;
use cofferdam_supervisor::{Executable, Resolved, RunError};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use crate::cluster::Node;
pub use crate::cluster::NodeOptions;
use crate::front::Front;
use crate::keys::Keys;
use crate::log::Log;
use crate::sandbox::Sandbox;
use crate::store::Store;

/// How long requests that are in hand may take, once the server is to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a node that is to stop still takes requests, so that a load balancer can learn of it first.
const NOTICE_PERIOD: Duration = Duration::from_secs(3);

/// So that a front which keeps failing does not take a whole processor.
const RESTART_DELAY: Duration = Duration::from_millis(200);

/// What the operator has chosen, besides the policy.
pub struct Options {
    /// Where to listen.
    pub listen: SocketAddr,
    /// What follows `PORT-ID.` in a sandbox's host name, if not `localhost` and the port.
    pub domain: Option<String>,
    /// The files with the certificates and the private key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Further templates, each with its image.
    pub templates: Vec<(String, ImageName)>,
    /// How many sandboxes of each of the operator's templates to start ahead.
    pub prepared: usize,
    /// If it is to be a node of a cluster.
    pub node: Option<NodeOptions>,
}

/// What a client needs, once the server is ready.
pub struct Ready {
    /// Where it listens.
    pub url: String,
    /// The key, if the server has made it.
    pub key: Option<String>,
}

struct Server {
    host_env: HostEnv,
    /// The policy of each role, as a template.
    roles: BTreeMap<String, Policy>,
    policy_files: Vec<PathBuf>,
    limits: quota::Limits,
    has_public_ports: bool,
    /// The soft limit that the server was started with.
    open_files: u64,
    keys: Keys,
    store: Rc<Store>,
    log: Log,
    counts: metrics::Counts,
    pool: pool::Pool,
    node: Option<Node>,
    templates: templates::Templates,
    removals: versions::Removals,
    digests: copies::Digests,
    uploads: uploads::Uploads,
    sandboxes: RefCell<BTreeMap<String, Rc<Sandbox>>>,
    creations: lifecycle::Creations,
    /// How many supervisors have not ended yet.
    supervisors: Cell<usize>,
    is_draining: Cell<bool>,
}

/// The files of keys and secrets, and the state, must be out of every sandbox's sight.
fn refuse_exposed_files(resolved: &Resolved, options: &Options) -> Result<(), SetupError> {
    let (policy, host_env) = (&resolved.loaded.policy, &resolved.host_env);
    let mut kept = host_env.secret_files(policy);
    kept.extend(host_env.own_directories());
    kept.extend(
        options
            .tls
            .iter()
            .map(|(_, key)| host_env.directory.join(key)),
    );
    cofferdam_plan::refuse_in_host_system(kept.iter().map(|path| &**path))
}

/// Serves until SIGTERM or SIGINT. `announce` is called once requests are answered.
pub fn serve(
    resolved: Resolved,
    executable: &Executable,
    options: Options,
    announce: impl FnOnce(Ready),
) -> Result<(), RunError> {
    let open_files = process_kind::raise_open_files().step("raise the limit on open files")?;
    refuse_exposed_files(&resolved, &options)?;
    let listener =
        TcpListener::bind(options.listen).step(format_args!("listen on {}", options.listen))?;
    let address = listener.local_addr().step("listen")?;
    let store = Rc::new(Store::open(&resolved.host_env.state)?);
    let (keys, made_key) = Keys::read(
        &resolved.loaded.policy.serve,
        &resolved.host_env,
        &store,
        &options,
    )?;
    let node = options.node.as_ref();
    let node = node
        .map(|node| Node::open(node, &store.node, &resolved.host_env))
        .transpose()?;
    // Before any child starts, since this process may have to move to make room for their cgroups.
    let _cgroups = Hierarchy::find().map(Hierarchy::open);
    let offered = operator::offer(
        &resolved,
        executable,
        &options.templates,
        (address.port(), options.domain.as_deref()),
        &store,
    )?;

    let Resolved {
        loaded,
        mut host_env,
        ..
    } = resolved;
    host_env
        .variables
        .retain(|name, _| !keys.is_read_from(name));
    let server: &'static Server = Box::leak(Box::new(Server {
        host_env,
        roles: offered.roles,
        policy_files: loaded.files,
        limits: quota::Limits::of(&loaded.policy.serve),
        has_public_ports: loaded
            .policy
            .serve
            .public_ports
            .is_some_and(|flag| flag.value),
        open_files,
        keys,
        store,
        log: Log::start(),
        counts: Default::default(),
        pool: pool::Pool::new(options.prepared),
        node,
        templates: templates::Templates::new(offered.templates),
        removals: Default::default(),
        digests: Default::default(),
        uploads: Default::default(),
        sandboxes: Default::default(),
        creations: Default::default(),
        supervisors: Cell::new(0),
        is_draining: Cell::new(false),
    }));
    for warning in loaded.warnings {
        server
            .log
            .warn("warning", json!({ "text": warning.to_string() }));
    }
    let ready = Ready {
        url: front::url(address, &options),
        key: made_key,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.step("start an event loop")?;
    let served = LocalSet::new().block_on(&runtime, async {
        let served = server.run(listener, &options, || announce(ready)).await;
        server.stop().await;
        served
    });
    server.templates.forget_shared();
    server.store.finish();
    server.log.finish();
    Ok(served?)
}

/// The signals that stop the server.
struct Interruptions([Signal; 2]);

impl Interruptions {
    fn catch() -> Result<Self, SetupError> {
        let [end, interrupt] = [SignalKind::terminate(), SignalKind::interrupt()]
            .map(|kind| signal(kind).step("catch signals"));
        Ok(Self([end?, interrupt?]))
    }

    async fn next(&mut self) {
        let [end, interrupt] = &mut self.0;
        tokio::select! { _ = end.recv() => {}, _ = interrupt.recv() => {} }
    }
}

impl Server {
    async fn run(
        &'static self,
        listener: TcpListener,
        options: &Options,
        announce: impl FnOnce(),
    ) -> Result<(), SetupError> {
        let mut interruptions = Interruptions::catch()?;
        self.open_stored()?;
        tokio::select! {
            filled = self.fill_pool() => filled?,
            () = interruptions.next() => return Ok(()),
        }
        let url = front::url(listener.local_addr().step("listen")?, options);
        let mut front = Front::start(&listener, self.node.as_ref(), options).await?;
        let mut fields = json!({ "url": url, "templates": self.templates.shared_names() });
        if let Some(Node { own, .. }) = &self.node {
            (fields["node"], fields["address"]) = (json!(own.node), json!(own.address));
        }
        self.log.info("listening", fields);
        announce();
        spawn_local(self.watch_disk());
        spawn_local(self.watch_frozen());
        loop {
            let why = tokio::select! {
                biased;
                () = interruptions.next() => break,
                why = self.serve_front(&front) => why,
            };
            self.log.warn("front failed", json!({ "text": why }));
            // Meanwhile, new clients wait in the listener's queue.
            if tokio::time::timeout(RESTART_DELAY, interruptions.next())
                .await
                .is_ok()
            {
                break;
            }
            front = Front::start(&listener, self.node.as_ref(), options).await?;
        }
        drop(listener);
        self.node.iter().for_each(Node::close_listener);
        self.is_draining.set(true);
        self.log.info("draining", json!({}));
        let notice = async {
            if self.node.is_some() {
                tokio::time::sleep(NOTICE_PERIOD).await;
            }
            front.drain();
            tokio::time::sleep(DRAIN_TIMEOUT).await
        };
        // A second signal says not to wait.
        tokio::select! { _ = self.serve_front(&front) => {}, () = notice => {}, () = interruptions.next() => {} }
        Ok(())
    }

    /// Opens what earlier servers have stored, and removes what they could not.
    fn open_stored(&'static self) -> Result<(), SetupError> {
        let bases = base::load_all(&self.store, &self.templates.shared_bases())?;
        self.templates.load(&self.store, &bases)?;
        self.removals.load(&self.store)?;
        self.load_paused(&bases)?;
        self.store.is_loaded.set(true);
        Ok(())
    }

    /// Pauses each sandbox, and waits until no process of theirs is left.
    async fn stop(&'static self) {
        self.is_draining.set(true);
        self.pool.clear();
        loop {
            let sandboxes = Vec::from_iter(self.sandboxes.borrow().values().cloned());
            futures_util::future::join_all(sandboxes.iter().map(|sandbox| self.put_away(sandbox)))
                .await;
            if self.supervisors.get() == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.log.info("stopped", json!({}));
    }
}
