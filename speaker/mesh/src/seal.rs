//! Encrypts and authenticates the speakers' packets, and accepts each of them at most once.
//!
//! A datagram is a version byte, a nonce, and an envelope sealed with ChaCha20-Poly1305. A process
//! numbers its messages within a random session. A peer's session is believed once a message of it
//! echoes a challenge that is then never used again, so replays fail without trusting any clock.

use std::collections::{BTreeSet, HashMap};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::SystemRandom;

use crate::NodeId;
use crate::packet::{self, Envelope, Header, Highest, Message, Packet};

/// One speaker's key and its sessions with the others.
pub struct Sealer {
    me: NodeId,
    key: LessSafeKey,
    session: u64,
    sent: u64,
    peers: HashMap<NodeId, Session>,
}

/// An authentic datagram.
#[derive(Debug)]
pub struct Opened {
    pub from: NodeId,
    /// Absent for a step of the handshake, until the handshake is over, and if it is too old.
    pub packet: Option<Packet>,
    /// The next step of the handshake, to be sent to `from`.
    pub reply: Option<Vec<u8>>,
}

/// Why a datagram was dropped.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not in this release's protocol")]
    Protocol,
    #[error("it is sealed with another key")]
    Key,
    #[error("it is a replay, or meant for another node")]
    Stale,
}

struct Session {
    /// Our session towards the peer.
    own: u64,
    /// What a new session of the peer has to echo.
    challenge: u64,
    /// The peer's latest challenge to us.
    echo: u64,
    believed: Option<u64>,
    /// The highest numbers of the believed session. Any below them is refused.
    numbers: BTreeSet<u64>,
}

impl Sealer {
    /// Starts with a key that nobody else has.
    pub fn new(me: NodeId) -> Self {
        let key = derive(&rand::random::<[u8; 32]>());
        Self { me, key, session: rand::random(), sent: 0, peers: HashMap::new() }
    }

    /// Sessions carry on under the new key. It may have any length.
    pub fn set_key(&mut self, secret: &[u8]) {
        self.key = derive(secret);
    }

    /// Peers refuse the numbers of a machine that was set back to a snapshot, until it does this.
    /// A new session would do as well, but could not begin over a path that works one way only.
    pub fn skip_ahead(&mut self) {
        self.sent += 1 << 32;
    }

    pub fn forget(&mut self, peer: NodeId) {
        self.peers.remove(&peer);
    }

    pub fn seal(&mut self, to: NodeId, packet: Packet) -> Vec<u8> {
        let echo = self.session_with(to).echo;
        self.seal_echoing(to, echo, Some(packet), None)
    }

    pub fn open(&mut self, datagram: &mut [u8]) -> Result<Opened, Refusal> {
        let [VERSION, rest @ ..] = datagram else { return Err(Refusal::Protocol) };
        let (nonce, sealed) = rest.split_first_chunk_mut().ok_or(Refusal::Protocol)?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = self.key.open_in_place(nonce, Aad::from([VERSION]), sealed);
        let Envelope { header, packet, highest } =
            packet::parse(plain.map_err(|_| Refusal::Key)?).ok_or(Refusal::Protocol)?;
        let Header { from, to, session, number, challenge, echo } = header;
        if to != self.me || from == self.me {
            return Err(Refusal::Stale);
        }
        let sent = self.sent;
        let peer = self.session_with(from);
        // The peer took a number that was never sent, and would refuse the rest of the session.
        if highest.is_some_and(|it| it.session == peer.own && it.number > sent) {
            peer.own = u64::from_le_bytes(fresh());
        }
        let is_new = peer.believed != Some(session);
        if is_new && echo != peer.challenge {
            let reply = Some(self.seal_echoing(from, challenge, None, None));
            return Ok(Opened { from, packet: None, reply });
        }
        if is_new {
            (peer.challenge, peer.believed) = (u64::from_le_bytes(fresh()), Some(session));
            peer.numbers.clear();
        }
        let is_too_old = peer.numbers.first() > Some(&number);
        if !is_too_old && !peer.numbers.insert(number) {
            return Err(Refusal::Stale);
        }
        if peer.numbers.len() > REORDERING_WINDOW {
            peer.numbers.pop_first();
        }
        let higher = peer.numbers.last().filter(|&&last| last > number);
        let highest = higher.map(|&number| Highest { session, number });
        let is_latest = highest.is_none();
        if is_latest {
            peer.echo = challenge;
        }
        // A profile that was overtaken would undo the later one.
        let has_profile =
            |it: &Packet| matches!(it.message, Message::Hello { .. } | Message::Welcome { .. });
        let packet = packet.filter(|packet| is_latest || !is_too_old && !has_profile(packet));
        let reply =
            (is_new || !is_latest).then(|| self.seal_echoing(from, challenge, None, highest));
        Ok(Opened { from, packet, reply })
    }

    fn seal_echoing(
        &mut self,
        to: NodeId,
        echo: u64,
        packet: Option<Packet>,
        highest: Option<Highest>,
    ) -> Vec<u8> {
        self.sent += 1;
        let Session { own: session, challenge, .. } = *self.session_with(to);
        let header = Header { from: self.me, to, session, number: self.sent, challenge, echo };
        let mut sealed = packet::encode(&Envelope { header, packet, highest });
        let nonce: [u8; NONCE_LEN] = fresh();
        let unique = Nonce::assume_unique_for_key(nonce);
        let result = self.key.seal_in_place_append_tag(unique, Aad::from([VERSION]), &mut sealed);
        result.expect("a message is far below the cipher's limit");
        [&[VERSION][..], &nonce, &sealed].concat()
    }

    fn session_with(&mut self, peer: NodeId) -> &mut Session {
        self.peers.entry(peer).or_insert_with(|| Session {
            own: self.session,
            challenge: rand::random(),
            echo: 0,
            believed: None,
            numbers: BTreeSet::new(),
        })
    }
}

/// From the kernel, which reseeds when a snapshot is restored. A process's own state would repeat.
fn fresh<const N: usize>() -> [u8; N] {
    ring::rand::generate(&SystemRandom::new()).map_or_else(|_| rand::random(), |it| it.expose())
}

fn derive(secret: &[u8]) -> LessSafeKey {
    let material = Salt::new(HKDF_SHA256, b"lodestone speakers").extract(secret);
    let key = material.expand(&[], &CHACHA20_POLY1305).expect("one key is within HKDF's limit");
    LessSafeKey::new(key.into())
}

const VERSION: u8 = 1;
const REORDERING_WINDOW: usize = 10;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BEAT: Packet = Packet {
        message: Message::Beat { digest: 7 },
        features: packet::Features::ALL,
        is_isolated: false,
    };

    fn speaker(name: &str) -> Sealer {
        let mut sealer = Sealer::new(NodeId::of(name));
        sealer.set_key(b"shared");
        sealer
    }

    /// Sends a beat and every reply that follows. Returns the datagrams and the beats delivered.
    fn exchange<'a>(mut from: &'a mut Sealer, mut to: &'a mut Sealer) -> (Vec<Vec<u8>>, usize) {
        let (mut recorded, mut delivered) = (Vec::new(), 0);
        let mut next = Some(from.seal(to.me, BEAT));
        while let Some(mut datagram) = next {
            recorded.push(datagram.clone());
            let opened = to.open(&mut datagram).unwrap();
            delivered += usize::from(opened.packet == Some(BEAT));
            next = opened.reply;
            std::mem::swap(&mut from, &mut to);
        }
        (recorded, delivered)
    }

    #[test]
    fn messages_flow_both_ways_after_one_handshake() {
        let (mut a, mut b) = (speaker("a"), speaker("b"));
        assert_eq!(exchange(&mut a, &mut b).1, 0);
        assert_eq!((exchange(&mut a, &mut b).1, exchange(&mut b, &mut a).1), (1, 1));
    }

    #[test]
    fn no_recording_is_accepted_again_whoever_restarts() {
        let (mut a, mut b, mut c) = (speaker("a"), speaker("b"), speaker("c"));
        let mut recorded = Vec::new();
        for restart in ["", "a", "b", "a"] {
            match restart {
                "a" => a = speaker("a"),
                "b" => b = speaker("b"),
                _ => {}
            }
            for _ in 0..3 {
                recorded.extend(exchange(&mut a, &mut b).0);
            }
            for datagram in &recorded {
                for receiver in [&mut a, &mut b, &mut c] {
                    let opened = receiver.open(&mut datagram.clone());
                    assert!(!opened.is_ok_and(|opened| opened.packet.is_some()));
                }
            }
            assert_eq!(exchange(&mut a, &mut b).1, 1, "the replays broke the session");
        }
    }

    #[test]
    fn a_rotated_key_needs_no_new_handshake() {
        let (mut a, mut b) = (speaker("a"), speaker("b"));
        exchange(&mut a, &mut b);
        a.set_key(b"rotated");
        assert_eq!(b.open(&mut a.seal(b.me, BEAT)).unwrap_err(), Refusal::Key);
        b.set_key(b"rotated");
        assert_eq!(exchange(&mut a, &mut b).1, 1);
    }

    #[test]
    fn a_datagram_that_is_overtaken_is_accepted_once() {
        let (mut a, mut b) = (speaker("a"), speaker("b"));
        exchange(&mut a, &mut b);
        let datagrams = [(); 3].map(|()| a.seal(b.me, BEAT));
        let accepted = [2, 0, 1, 0, 2].map(|index| b.open(&mut datagrams[index].clone()).is_ok());
        assert_eq!(accepted, [true, true, true, false, false]);
    }

    #[test]
    fn a_machine_that_is_set_back_repeats_no_nonce_and_is_heard_in_a_new_session() {
        let (mut a, mut b) = (speaker("a"), speaker("b"));
        exchange(&mut a, &mut b);
        let (snapshot, mut first) = (a.sent, a.seal(b.me, BEAT));
        b.open(&mut first).unwrap();
        a.sent = snapshot;
        let mut again = a.seal(b.me, BEAT);
        assert_ne!(again[..=NONCE_LEN], first[..=NONCE_LEN]);
        assert_eq!(b.open(&mut again).unwrap_err(), Refusal::Stale);
        a.skip_ahead();
        assert_eq!(exchange(&mut a, &mut b).1, 1);
    }

    #[test]
    fn numbers_that_were_forged_in_a_speakers_name_do_not_silence_it() {
        let hello =
            Packet { message: Message::Hello { digest: 7, profile: Default::default() }, ..BEAT };
        // One hides the later profiles, and a window of them hides everything.
        for forgeries in [1, REORDERING_WINDOW as u64] {
            let (mut a, mut b) = (speaker("a"), speaker("b"));
            exchange(&mut a, &mut b);
            let forge = |from: &mut Sealer, to: &mut Sealer| {
                let sent = std::mem::replace(&mut from.sent, u64::MAX - forgeries);
                (0..forgeries).for_each(|_| drop(to.open(&mut from.seal(to.me, BEAT))));
                from.sent = sent;
            };
            forge(&mut a, &mut b);
            forge(&mut b, &mut a);
            let recorded = exchange(&mut a, &mut b).0;
            let hear = |from: &mut Sealer, to: &mut Sealer| {
                to.open(&mut from.seal(to.me, hello.clone())).unwrap().packet
            };
            assert_eq!(hear(&mut a, &mut b), Some(hello.clone()));
            assert_eq!(hear(&mut b, &mut a), Some(hello.clone()));
            for mut datagram in recorded {
                assert!(!a.open(&mut datagram).is_ok_and(|opened| opened.packet.is_some()));
                assert_eq!(exchange(&mut a, &mut b).1, 1, "a replay broke the session");
            }
        }
    }

    proptest! {
        #[test]
        fn any_altered_datagram_is_refused(position: prop::sample::Index, flip in 1..=255u8, cut: bool) {
            let (mut a, mut b) = (speaker("a"), speaker("b"));
            exchange(&mut a, &mut b);
            let mut datagram = a.seal(b.me, BEAT);
            let position = position.index(datagram.len());
            if cut { datagram.truncate(position) } else { datagram[position] ^= flip }
            prop_assert!(b.open(&mut datagram).is_err());
        }
    }
}
