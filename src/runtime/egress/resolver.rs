//! The sandbox's name server. It answers from the manifest alone, so no query ever leaves.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use tokio::net::UdpSocket;

use crate::ledger::BlockKind;
use crate::manifest::{HostName, Manifest};
use crate::policy::{Denied, judge_name};
use crate::runtime::journal::Journal;
use crate::sync::lock;

pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);
const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 64, 0, 1).to_bits();
/// A wildcard allows any number of names, and each takes memory.
const MAX_NAMES: u32 = 10_000;

#[derive(Default)]
pub struct Resolver(Mutex<Names>);

#[derive(Default)]
struct Names {
    addresses: HashMap<HostName, Ipv4Addr>,
    names: HashMap<IpAddr, HostName>,
}

impl Resolver {
    pub fn name_at(&self, address: IpAddr) -> Option<HostName> {
        lock(&self.0).names.get(&address).cloned()
    }

    fn address_of(&self, name: HostName) -> Result<Ipv4Addr, Denied> {
        let mut known = lock(&self.0);
        if let Some(address) = known.addresses.get(&name) {
            return Ok(*address);
        }
        let Ok(count @ ..MAX_NAMES) = u32::try_from(known.names.len()) else {
            return Err(Denied::new(format!("the run has looked up {MAX_NAMES} names")));
        };
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS + count);
        known.names.insert(address.into(), name.clone());
        known.addresses.insert(name, address);
        Ok(address)
    }

    pub async fn serve(&self, socket: UdpSocket, manifest: &Manifest, journal: &Journal) {
        let mut packet = [0; 512];
        // One look-up is a query for each kind of address, and should count as one refusal.
        let mut awaits_twin: Option<(String, u16)> = None;
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            let Some(query) = packet.get(..length).and_then(Query::parse) else { continue };
            let address = judge_name(manifest, &query.name).and_then(|name| self.address_of(name));
            if let Err(denied) = &address {
                let first = awaits_twin.take();
                if !first.is_some_and(|(name, kind)| name == query.name && kind != query.kind) {
                    journal.block(BlockKind::Host, &query.name, denied);
                    awaits_twin = Some((query.name.clone(), query.kind));
                }
            }
            let _ = socket.send_to(&query.answer(address.ok()), client).await;
        }
    }
}

/// RFC 1035, section 4.1.
pub struct Query<'a> {
    id: &'a [u8],
    question: &'a [u8],
    name: String,
    kind: u16,
}

impl<'a> Query<'a> {
    const A: u16 = 1;

    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let (header, body) = packet.split_at_checked(12)?;
        // A plain query with one question.
        let (id, [..0x08, _, 0, 1, ..]) = header.split_at(2) else { return None };
        let mut labels = Vec::new();
        let mut rest = body;
        while let (&length @ 1..64, tail) = rest.split_first()? {
            let (label, tail) = tail.split_at_checked(length.into())?;
            labels.push(label.escape_ascii().to_string().replace('.', r"\."));
            rest = tail;
        }
        let [0, high, low, _, _, after @ ..] = rest else { return None };
        let question = body.get(..body.len() - after.len())?;
        Some(Self { id, question, name: labels.join("."), kind: u16::from_be_bytes([*high, *low]) })
    }

    /// With no address, the name does not exist. With one, it has no other kind of record.
    pub fn answer(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        let code = if address.is_some() { 0 } else { 3 };
        let address = address.filter(|_| self.kind == Self::A);
        let flags_and_counts = [0x85, 0x80 | code, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        let mut answer = [self.id, &flags_and_counts, self.question].concat();
        if let Some(address) = address {
            // The question's name; type A; class IN; good for an hour; four bytes.
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0x0e, 0x10, 0, 4]);
            answer.extend(address.octets());
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HEADER: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0";

    #[test]
    fn a_dot_inside_a_label_makes_no_host_name() {
        let packet = [HEADER, b"\x07ok.test\0\0\x01\0\x01"].concat();
        assert!(Query::parse(&packet).unwrap().name.parse::<HostName>().is_err());
    }

    #[test]
    fn names_keep_their_addresses_up_to_the_limit() {
        let resolver = Resolver::default();
        let address = |n| resolver.address_of(format!("n{n}.test").parse().unwrap());
        let given: Vec<_> = (0..MAX_NAMES).map(|n| address(n).unwrap()).collect();
        let last = given[given.len() - 1];
        assert!(address(MAX_NAMES).is_err());
        assert_eq!(address(MAX_NAMES - 1), Ok(last));
        assert_eq!(resolver.name_at(last.into()).unwrap().as_str(), "n9999.test");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_packet_is_dropped_or_answered_with_its_question(
            body in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..40),
        ) {
            let packet = [HEADER, &body].concat();
            if let Some(query) = Query::parse(&packet) {
                prop_assert!(body.starts_with(&query.answer(None)[12..]));
            }
        }
    }
}
