//! Any datagram, with any descriptors, received as each message that a worker can send.
//!
//! The input is the type, the kinds of the descriptors, and the datagram.

use std::any::type_name;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cofferdam_ipc::{Blob, Channel, Error, FRAME, Fd, Message, channel};
use cofferdam_policy::net::Origin;
use cofferdam_policy::{Access, Denial, GrantRequest, UntrustedPolicy};
use cofferdam_protocol::command::{CallerRequest, Invocation};
use cofferdam_protocol::document::ParserReply;
use cofferdam_protocol::helper::Finding;
use cofferdam_protocol::http::{Body, Exchange, Piece, Request, Response};
use cofferdam_protocol::inspector::{Arguments, Inspected};
use cofferdam_protocol::model::{ModelReply, Turn};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::*;
use cofferdam_sys::descriptor as socket;
use cofferdam_sys::descriptor::Wait;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};

use crate::descriptors;
use crate::input::{Input, counted};

const INLINE: u8 = 1;
const SPILLED: u8 = 2;
const SEALS: SealFlag = SealFlag::F_SEAL_WRITE
    .union(SealFlag::F_SEAL_SHRINK)
    .union(SealFlag::F_SEAL_GROW);

type Check = fn(&[u8], &[Kind]);

const TYPES: &[Check] = &[
    check_as::<AgentRequest>,
    check_as::<ToolRequest>,
    check_as::<GatewayRequest>,
    check_as::<CallerRequest>,
    check_as::<Finding>,
    check_as::<Response>,
    check_as::<Piece>,
    check_as::<ProgramRequest>,
    check_as::<ReaderRequest>,
    check_as::<ViewerRequest>,
    check_as::<CourierRequest>,
    check_as::<cofferdam_protocol::ssh::FilterRequest>,
    check_as::<Dialed>,
    check_as::<Inspected<Arguments>>,
    check_as::<ParserReply>,
    check_as::<Turn>,
    check_as::<ModelReply>,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Channel,
    Sealed,
    Stream,
    /// A memfd that lacks this seal.
    Unsealed(SealFlag),
}

const KINDS: &[Kind] = &[
    Kind::Channel,
    Kind::Sealed,
    Kind::Stream,
    Kind::Unsealed(SealFlag::F_SEAL_WRITE),
    Kind::Unsealed(SealFlag::F_SEAL_SHRINK),
    Kind::Unsealed(SealFlag::F_SEAL_GROW),
];

impl Kind {
    fn open(self, content: &[u8]) -> OwnedFd {
        let lacking = match self {
            Self::Channel => return channel::<(), ()>().unwrap().0.into(),
            Self::Stream => return UnixStream::pair().unwrap().0.into(),
            Self::Sealed => SealFlag::empty(),
            Self::Unsealed(seal) => seal,
        };
        let mut file = descriptors::memory_file();
        file.write_all(content).unwrap();
        fcntl(&file, FcntlArg::F_ADD_SEALS(SEALS - lacking)).unwrap();
        file.into()
    }
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let check = input.pick(TYPES);
    let kinds: Vec<Kind> = input
        .bytes()
        .iter()
        .take(5)
        .map(|byte| Input(&[*byte]).pick(KINDS))
        .collect();
    let before = descriptors::open();
    check(&input.0[..input.0.len().min(FRAME)], &kinds);
    assert_eq!(descriptors::open(), before, "a descriptor leaked");
}

fn check_as<T: Message>(datagram: &[u8], kinds: &[Kind]) {
    let attached = || {
        kinds
            .iter()
            .map(|kind| kind.open(b"\0"))
            .collect::<Vec<_>>()
    };
    let inline = deliver::<T>(datagram, attached());
    let [INLINE, body @ ..] = datagram else {
        assert!(
            inline.is_err() || datagram == [SPILLED],
            "an unknown tag was accepted"
        );
        return;
    };
    let spilled =
        |kind: Kind| deliver::<T>(&[SPILLED], attached().into_iter().chain([kind.open(body)]));
    let encoding = inline.ok().map(|message| encode(&message));
    assert_eq!(
        spilled(Kind::Sealed).ok().map(|message| encode(&message)),
        encoding,
        "spilling changed it"
    );
    let Some((canonical, descriptors)) = encoding else {
        return;
    };

    assert_eq!(
        descriptors,
        kinds.len(),
        "a descriptor was accepted, and not used"
    );
    let again = deliver::<T>(&canonical, attached()).expect("what was encoded does not decode");
    assert_eq!(encode(&again).0, canonical, "a round trip changed it");
    assert!(
        deliver::<T>(&[datagram, &[0]].concat(), attached()).is_err(),
        "bytes may follow its end"
    );
    assert!(
        deliver::<T>(&datagram[..body.len()], attached()).is_err(),
        "it may stop short"
    );
    assert!(
        KINDS
            .iter()
            .all(|kind| *kind == Kind::Sealed || spilled(*kind).is_err()),
        "its body can change"
    );

    // Only these two have a field that may be any descriptor.
    let takes_any = ["CallerRequest", "Dialed"]
        .iter()
        .any(|name| type_name::<T>().ends_with(name));
    let is_checked = |kind: &Kind| matches!(kind, Kind::Channel | Kind::Sealed);
    assert!(
        takes_any || kinds.iter().all(is_checked),
        "one of {kinds:?} passed for a line or a blob"
    );
}

fn deliver<T: Message>(
    datagram: &[u8],
    attached: impl IntoIterator<Item = OwnedFd>,
) -> Result<T, Error> {
    let (sender, receiver) = channel::<T, ()>().unwrap();
    let attached: Vec<OwnedFd> = attached.into_iter().collect();
    let numbers: Vec<_> = attached.iter().map(AsRawFd::as_raw_fd).collect();
    socket::send(sender.as_fd(), datagram, &numbers, Wait::No).unwrap();
    let received = receiver.receive();
    match &received {
        Err(Error::Io(error)) => panic!("the sender's fault was taken for the system's: {error}"),
        Err(Error::Closed) => assert!(datagram.is_empty(), "a message was taken for a hang-up"),
        _ => {}
    }
    received
}

/// The datagram that carries `message`, and the number of its descriptors.
fn encode<T: Message>(message: &T) -> (Vec<u8>, usize) {
    let (sender, receiver) = channel::<T, ()>().unwrap();
    sender.offer(message).unwrap();
    let mut bytes = vec![0; FRAME];
    let datagram = socket::receive(receiver.as_fd(), &mut bytes, Wait::No).unwrap();
    bytes.truncate(datagram.length);
    (bytes, datagram.descriptors.len())
}

/// Real messages of the richer types, and the first few variants of every type.
pub fn seeds() -> Vec<Vec<u8>> {
    fn new_channel<A, B>() -> Channel<A, B> {
        channel().unwrap().0
    }

    fn seed<T: Message>(kind: u8, descriptors: &[u8], message: T) -> Vec<u8> {
        [vec![kind], counted(descriptors), encode(&message).0].concat()
    }
    let (origin, _) = Origin::split_url("https://api.example.test").unwrap();
    let (host, headers) = (
        origin.host.clone(),
        vec![("accept".to_string(), b"*/*".to_vec().into())],
    );
    let request = Request {
        method: "GET".into(),
        origin,
        target: "/a?b".into(),
        headers,
        body: Body::Sized(300),
    };
    let (arguments, inputs) = (
        Blob::read_from(&b"{}"[..]).unwrap(),
        vec![Handle(1), Handle(u64::MAX)],
    );
    let call = ToolCall {
        tool: "fetch".into(),
        arguments,
        inputs,
        open: true,
        items: Some(new_channel()),
        progress: None,
        reviews: None,
    };
    let grant_request = GrantRequest::Path("/a".into(), Access::Write);
    let output = ToolOutput::new(Blob::new(b"1").unwrap());
    let streams = [(); 3].map(|()| Fd(Kind::Stream.open(b"")));
    let run = Invocation {
        role: "git".into(),
        arguments: vec!["log".into()],
        directory: "/".into(),
        streams,
    };
    let denial = Denial::new("main", "read /a")
        .because("why")
        .unless("read", "/a");
    let mut seeds = vec![
        seed(0, &[1, 0, 0], AgentRequest::Call(call, new_channel())),
        seed(
            0,
            &[0],
            AgentRequest::Ask {
                grant_request,
                reason: "é".into(),
                reply_to: new_channel(),
            },
        ),
        seed(1, &[], ToolRequest::Finish(Ok(output))),
        seed(
            1,
            &[0],
            ToolRequest::Http(Exchange {
                request,
                reply_to: new_channel(),
            }),
        ),
        seed(
            2,
            &[0],
            GatewayRequest::Connect {
                host,
                port: 443,
                reply_to: new_channel(),
            },
        ),
        seed(3, &[2, 2, 2], CallerRequest::Run(run)),
        seed(
            4,
            &[],
            Finding::Policy(Box::new(UntrustedPolicy::parse(
                "a",
                b"version = 1\nextends = 'github'",
                Default::default(),
            ))),
        ),
        seed(5, &[], Response::NotSent(Refusal::Denied(denial))),
    ];
    for kind in 0..TYPES.len() as u8 {
        seeds.extend((0..3).map(|variant| vec![kind, 0, INLINE, variant, 0]));
    }
    seeds
}
