//! The hexadecimal here is what version 0.1.0 wrote. It must never change.

use std::time::Instant;

use lodestone_host::Mac;
use proptest::prelude::*;

use super::*;
use crate::Cause;
use crate::claim::Claims;
use crate::event::CLAIMS_PER_MESSAGE;
use crate::seal::Sealer;

const HEADER: &str = "cabd1bca128197ca4a59390016e8233e01020304";

fn bytes(hexadecimal: &str) -> Vec<u8> {
    let octet = |at| u8::from_str_radix(&hexadecimal[at..at + 2], 16).unwrap();
    (0..hexadecimal.len()).step_by(2).map(octet).collect()
}

fn envelope(message: Option<Message>, features: Features, is_isolated: bool) -> Envelope {
    let (from, to) = (NodeId::of("a"), NodeId::of("b"));
    let header = Header { from, to, session: 1, number: 2, challenge: 3, echo: 4 };
    let packet = message.map(|message| Packet { message, features, is_isolated });
    Envelope { header, packet, highest: None }
}

fn profile(phase: Phase) -> Arc<Profile> {
    let addresses = ["192.0.2.1/24", "2001:db8::1/64"].map(|text| text.parse().unwrap()).into();
    let link = Link {
        index: 2,
        name: "eth0".into(),
        mac: Mac([2, 0, 0, 0, 0, 1]),
        broadcast: true,
        addresses,
    };
    Arc::new(Profile { version: 3, phase, fit: true, links: vec![link] })
}

fn claims() -> Vec<(IpAddr, Claim)> {
    let (a, b) = (NodeId::of("a"), NodeId::of("b"));
    let held = Claim::succeed(None, b, Cause::NodeLeft, true);
    let cause = Cause::PartitionHealed;
    let released =
        Claim { term: 300, provisional: 1, holder: a, released: true, previous: Some(b), cause };
    vec![("192.0.2.80".parse().unwrap(), released), ("2001:db8::80".parse().unwrap(), held)]
}

#[test]
fn every_message_has_the_bytes_of_the_first_release_before_its_records() {
    let b = NodeId::of("b");
    for (message, golden) in [
        (None, "00"),
        (Some(Message::Beat { digest: 7 }), "010007"),
        (
            Some(Message::Hello { digest: 7, profile: profile(Phase::Serving) }),
            "01010703010101020465746830020000000001010200c0000201180120010db80000000000000000\
             0000000140",
        ),
        (
            Some(Message::Welcome {
                digest: 7,
                profile: profile(Phase::Leaving),
                seen: 9,
                missed: true,
            }),
            "01020703030101020465746830020000000001010200c0000201180120010db80000000000000000\
             00000001400901",
        ),
        (Some(Message::Ask(b)), "01034a59390016e8233e"),
        (
            Some(Message::Vouch { node: b, ago: Duration::from_millis(1075) }),
            "01044a59390016e8233e01c0d1e123",
        ),
        (Some(Message::Verdict(b, Health::Away)), "01054a59390016e8233e01"),
        (Some(Message::Verdict(b, Health::GONE)), "01054a59390016e8233e0201"),
        (Some(Message::Pull(vec![1, 1 << 40])), "01060201808080808020"),
        (
            Some(Message::Claims(claims())),
            "01070200c0000250ac0201cabd1bca128197ca01014a59390016e8233e070120010db80000000000\
             0000000000008001004a59390016e8233e000002",
        ),
    ] {
        let golden = bytes(&[HEADER, golden].concat());
        let plain = envelope(message.clone(), Features::default(), false);
        assert_eq!((parse(&golden).as_ref(), &encode(&plain)), (Some(&plain), &golden));
        assert!(encode(&envelope(message, Features::ALL, true)).starts_with(&golden));
    }
}

#[test]
fn records_have_fixed_bytes_and_unknown_ones_are_skipped() {
    let beat = envelope(Some(Message::Beat { digest: 7 }), Features::SLOW_BEATS, true);
    assert_eq!(encode(&beat), bytes(&[HEADER, "010007", "010101", "0200"].concat()));
    assert_eq!(
        parse(&bytes(&[HEADER, "010007", "6302ffff", "010101", "0200"].concat())),
        Some(beat)
    );
    let highest = Some(Highest { session: 5, number: 6 });
    let step = Envelope { highest, ..envelope(None, Features::default(), false) };
    let golden = bytes(&[HEADER, "00", "03020506"].concat());
    assert_eq!((encode(&step), parse(&golden)), (golden, Some(step)));
}

#[test]
fn the_messages_about_liveness_are_records_after_ones_that_the_first_release_reads() {
    let [asker, host] = ["192.0.2.1", "192.0.2.9"].map(|text| text.parse().unwrap());
    for (message, golden) in [
        (Message::Halted(NodeId::of("b")), "01054a59390016e8233e02010600"),
        (Message::Inquiry { asker, client: Some(host) }, "010700070b00c00002010100c0000209"),
        (Message::Hearing { asker, host }, "010700080a00c000020100c0000209"),
    ] {
        let golden = bytes(&[HEADER, golden].concat());
        let envelope = envelope(Some(message), Features::default(), false);
        assert_eq!((&encode(&envelope), parse(&golden)), (&golden, Some(envelope)));
    }
}

#[test]
fn offers_are_a_record_after_no_claims_and_one_with_an_unknown_purpose_is_skipped() {
    use Purpose::*;
    let key = "192.0.2.80".parse().unwrap();
    let offers = [Vacancy, Rebalance, Cordon, Rank, Evenness { load: 9 }].map(|purpose| Offer {
        key,
        term: 7,
        purpose,
    });
    let message =
        |offers: &[Offer]| envelope(Some(Message::Offers(offers.into())), Features::ALL, false);
    let entries = ["0000", "0100", "0200", "0300", "0409"].map(|it| format!("00c000025007{it}"));
    let mut golden = bytes(&[HEADER, "010700", "010103", "042905", &entries.concat()].concat());
    assert_eq!((&encode(&message(&offers)), parse(&golden)), (&golden, Some(message(&offers))));
    *golden.iter_mut().nth_back(1).unwrap() = 99;
    assert_eq!(parse(&golden), Some(message(&offers[..4])));
}

#[test]
fn an_unknown_cause_hides_no_claim() {
    let mut encoded =
        encode(&envelope(Some(Message::Claims(claims())), Features::default(), false));
    *encoded.last_mut().unwrap() = 99;
    let mut expected = claims();
    expected[1].1.cause = Cause::Elected;
    assert_eq!(parse(&encoded).unwrap().packet.unwrap().message, Message::Claims(expected));
}

#[test]
fn digests_and_seals_are_those_of_the_first_release() {
    let (mut table, now) = (Claims::new(), Instant::now());
    for (address, claim) in claims() {
        table.track(address, now);
        table.merge(address, claim, now);
    }
    let used = table.bucket_digests().into_iter().zip(0..).filter(|it| it.0 != 0).map(|it| it.1);
    assert_eq!((table.digest(), Vec::from_iter(used)), (0x557f47ac83b3f565, vec![8, 26]));

    let mut datagram = bytes(
        "0184c769b1ea6cd62d55a04a950bafca25b8574e4a494b2bb724348e81a7172c961e7a68caafec57\
         0a323e237c7ab9f9b8c8792a7c260061551af70006c16711ab317603",
    );
    let mut sealer = Sealer::new(NodeId::of("b"));
    sealer.set_key(b"shared");
    assert_eq!(sealer.open(&mut datagram).unwrap().from, NodeId::of("a"));
}

#[test]
fn the_largest_messages_need_no_fragments() {
    let mut profile = Profile::clone(&profile(Phase::Serving));
    let numbered = profile.links[0].clone();
    profile.links = vec![Link { addresses: Vec::new(), ..numbered.clone() }; 200];
    profile.links.push(numbered.clone());
    let welcome = Message::Welcome { digest: !0, profile: profile.into(), seen: !0, missed: true };
    let longest = Claim { term: 1 << 47, provisional: 100, ..claims()[0].1 };
    let offer = Offer { key: claims()[1].0, term: !0, purpose: Purpose::Evenness { load: !0 } };
    let offers = Message::Offers(vec![offer; CLAIMS_PER_MESSAGE]);
    for message in
        [Message::Claims(vec![(claims()[1].0, longest); CLAIMS_PER_MESSAGE]), offers, welcome]
    {
        let mut largest = envelope(Some(message), Features::ALL, true);
        largest.header =
            Header { session: !0, number: 1 << 40, challenge: !0, echo: !0, ..largest.header };
        let (encoded, ip_udp_and_seal) = (encode(&largest), 40 + 8 + 29);
        assert!(encoded.len() + ip_udp_and_seal <= 1280, "{}", encoded.len());
        if let Message::Welcome { profile, .. } = parse(&encoded).unwrap().packet.unwrap().message {
            assert_eq!(profile.links[0], numbered);
        }
    }
}

proptest! {
    #[test]
    fn no_bytes_panic(rest: Vec<u8>, variant in 0..9u8) {
        let read = parse(&[bytes(HEADER), vec![1, variant], rest].concat());
        prop_assert!(read.is_none() || variant < 8);
    }
}
