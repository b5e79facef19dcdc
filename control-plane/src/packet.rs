//! What the members tell each other beside the election, on the election's port.
//!
//! A datagram is a mark, the cluster's address and a message as postcard encodes them, and an
//! HMAC-SHA256 of all that. A reader skips bytes after the message, and a message that it does not
//! know. A replay can only name a member that once was one: the election finds out if it lives.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::key::Key;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    Beacon(Beacon),
    /// Some of the holder's connections, each by its local and its remote end.
    Connections(Vec<(SocketAddr, SocketAddr)>),
}

/// How a member makes itself known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Beacon {
    /// Its own address, which is its name in the election.
    pub member: IpAddr,
    pub host_name: String,
    /// The addresses that it knows to be free for the members to take.
    pub free: Vec<IpAddr>,
    /// How long it has been in the election, if it is.
    pub seniority: Option<Duration>,
    /// The members whose beacons it has lately heard, and a silent holder that has the address.
    pub hears: Vec<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// It is for another cluster, or of a later release.
    Unrelated,
    Key,
}

/// The election's datagrams begin with another byte.
pub(crate) fn is_packet(datagram: &[u8]) -> bool {
    datagram.starts_with(&MARK)
}

pub(crate) fn encode(message: &Message, cluster: IpAddr, key: &Key) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(&(MARK, cluster, message)).expect("a vector has room");
    bytes.extend(key.sign(&bytes).as_ref());
    bytes
}

pub(crate) fn parse(datagram: &[u8], cluster: IpAddr, key: &Key) -> Result<Message, Refusal> {
    let (signed, tag) = datagram.split_last_chunk::<TAG_LENGTH>().ok_or(Refusal::Unrelated)?;
    match postcard::take_from_bytes::<([u8; 4], IpAddr)>(signed) {
        Ok((header, _)) if header != (MARK, cluster) => Err(Refusal::Unrelated),
        Ok(_) if !key.has_signed(signed, tag) => Err(Refusal::Key),
        Ok((_, message)) => postcard::from_bytes(message).map_err(|_| Refusal::Unrelated),
        Err(_) => Err(Refusal::Unrelated),
    }
}

const MARK: [u8; 4] = *b"LCP1";
const TAG_LENGTH: usize = 32;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::prelude::*;

    use super::*;

    const CLUSTER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 9));

    fn key(letter: &str) -> Key {
        Key::new(&letter.repeat(32), CLUSTER).unwrap()
    }

    fn beacon() -> Message {
        Message::Beacon(Beacon {
            member: [192, 0, 2, 1].into(),
            host_name: "a".into(),
            free: vec![CLUSTER],
            seniority: Some(Duration::from_secs(5)),
            hears: vec![[192, 0, 2, 2].into()],
        })
    }

    fn signed(body: &[u8]) -> Vec<u8> {
        let bytes = [b"LCP1\0\xc0\0\x02\x09", body].concat();
        [&bytes, key("k").sign(&bytes).as_ref()].concat()
    }

    #[test]
    fn the_bytes_are_fixed_and_have_room_to_grow() {
        let ends = ("192.0.2.9:6443".parse().unwrap(), "192.0.2.3:7".parse().unwrap());
        let fixtures: [(_, &[u8]); 2] = [
            (
                beacon(),
                b"\0\0\xc0\0\x02\x01\x01a\x01\0\xc0\0\x02\x09\x01\x05\0\x01\0\xc0\0\x02\x02",
            ),
            (
                Message::Connections(vec![ends]),
                b"\x01\x01\0\xc0\0\x02\x09\xab\x32\0\xc0\0\x02\x03\x07",
            ),
        ];
        for (message, body) in fixtures {
            assert_eq!(encode(&message, CLUSTER, &key("k")), signed(body));
            assert_eq!(parse(&signed(&[body, b"more"].concat()), CLUSTER, &key("k")), Ok(message));
        }
        assert_eq!(parse(&signed(b"\x09"), CLUSTER, &key("k")), Err(Refusal::Unrelated));
    }

    #[test]
    fn another_key_is_told_from_another_cluster() {
        let datagram = encode(&beacon(), CLUSTER, &key("k"));
        assert_eq!(parse(&datagram, CLUSTER, &key("x")), Err(Refusal::Key));
        assert_eq!(parse(&datagram, [192, 0, 2, 10].into(), &key("x")), Err(Refusal::Unrelated));
    }

    proptest! {
        #[test]
        fn any_altered_datagram_is_refused(position: prop::sample::Index, flip in 1..=255u8, cut: bool) {
            let mut datagram = encode(&beacon(), CLUSTER, &key("k"));
            let position = position.index(datagram.len());
            if cut { datagram.truncate(position) } else { datagram[position] ^= flip }
            prop_assert!(parse(&datagram, CLUSTER, &key("k")).is_err());
        }
    }
}
