//! The queries that a worker's programs send to its stub resolver.

use std::net::Ipv4Addr;

use cofferdam_policy::net::Host;
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

const TIME_TO_LIVE: u32 = 300;

/// One question.
pub struct Query {
    id: u16,
    question: Question<'static>,
}

impl Query {
    /// Reads a packet, unless it is anything but one question.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let packet = Packet::parse(packet).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
        let [question] = packet.questions.as_slice() else { return None };
        Some(Self { id: packet.id(), question: question.clone().into_owned() })
    }

    /// The name that is asked about, if it could be a host's.
    pub fn host(&self) -> Option<Host> {
        self.question.qname.to_string().parse().ok().filter(|host| matches!(host, Host::Name(_)))
    }

    /// Whether it asks for the one kind of record that names have here.
    pub fn wants_ipv4(&self) -> bool {
        self.question.qtype == QTYPE::TYPE(TYPE::A)
    }

    /// "There is no such name."
    pub fn refusal(&self) -> Vec<u8> {
        self.reply(RCODE::NameError, None)
    }

    /// The name's address, or "it has no record of that kind".
    pub fn answer(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        self.reply(RCODE::NoError, address)
    }

    fn reply(&self, code: RCODE, address: Option<Ipv4Addr>) -> Vec<u8> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(
            PacketFlag::AUTHORITATIVE_ANSWER
                | PacketFlag::RECURSION_DESIRED
                | PacketFlag::RECURSION_AVAILABLE,
        );
        *reply.rcode_mut() = code;
        reply.questions.push(self.question.clone());
        let record = |address| {
            ResourceRecord::new(
                self.question.qname.clone(),
                CLASS::IN,
                TIME_TO_LIVE,
                RData::A(A::from(address)),
            )
        };
        reply.answers.extend(address.map(record));
        reply.build_bytes_vec_compressed().unwrap_or_default()
    }
}
