//! Reading, writing and building CSV traces.

use std::io::{self, Read, Write};

use flate2::{Compression, write::GzEncoder};
use stowage_trace::{Event, Trace, TraceBuilder, TraceWriter};

const CLEAN: &str = "op,id,bytes\nalloc,0,1024\nstep,,\nalloc,1,64\nfree,0,\nalloc,0,8\n";

fn read(bytes: impl AsRef<[u8]>) -> Trace {
    Trace::from_reader(bytes.as_ref()).unwrap()
}

#[track_caller]
fn assert_refused(input: impl Read, cause: &str) {
    let message = Trace::from_reader(input).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn slots_are_dense_and_reused() {
    let trace = read(CLEAN);
    assert_eq!(
        (
            trace.slot_count(),
            trace.event_count(),
            trace.peak_live_bytes()
        ),
        (2, 4, 1088)
    );
    assert_eq!(
        trace.events()[3..],
        [
            Event::Free {
                slot: 0,
                stream: 0,
                size: 1024
            },
            Event::Alloc {
                slot: 0,
                stream: 0,
                size: 8
            }
        ]
    );
}

#[test]
fn streams_are_dense_and_a_free_defaults_to_the_buffers_own() {
    let trace =
        read("op,id,bytes,stream\nalloc,a,1,\nalloc,b,2,0x7f\nuse,b,,0\nfree,b,,\nfree,a,,0x7f\n");
    assert_eq!(
        (trace.stream_count(), trace.id(1).as_deref()),
        (2, Some("b"))
    );
    assert_eq!(
        trace.events()[2..],
        [
            Event::Use { slot: 1, stream: 0 },
            Event::Free {
                slot: 1,
                stream: 1,
                size: 2
            },
            Event::Free {
                slot: 0,
                stream: 1,
                size: 1
            }
        ]
    );
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for text in [
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n,,\n\n"),
        CLEAN.replace("1024", "\"1,024\""),
        CLEAN.to_uppercase(),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("\"My trace, 3; saved\n\n{CLEAN}"),
        "bytes,note,id,op\n1024,x,0,alloc\n,,,step\n64,,1,alloc\n,,0,free\n8,,0,alloc\n".to_owned(),
    ] {
        assert_eq!(read(&text).events(), read(CLEAN).events(), "{text:?}");
    }
    assert_eq!(read(gzip(CLEAN.as_bytes())).events(), read(CLEAN).events());
}

#[test]
fn every_event_knows_its_line() {
    for end in ["\n", "\r\n", "\r"] {
        let trace = read(
            "title\nop,id,bytes,name\nalloc,0,1,\"a\nb\"\nstep\n\n\nfree,0\nstep\n"
                .replace('\n', end),
        );
        assert_eq!(
            [0, 1, 2, 3, 4].map(|index| trace.line(index)),
            [Some(3), Some(5), Some(8), Some(9), None]
        );
    }
}

#[test]
fn a_bad_row_names_its_line_and_cause() {
    for (row, cause) in [
        ("malloc,2,1\n", "unknown op \"malloc\""),
        ("free,9,\n", "free of unknown id \"9\""),
        (
            "alloc,1,5\n",
            "id \"1\" is allocated twice: it is live since line 4",
        ),
        ("alloc,2,-5\n", "bytes \"-5\" is negative"),
        ("alloc,2,\n", "`bytes` is missing"),
        (
            "alloc,2,99999999999999999999\n",
            "bytes \"99999999999999999999\" overflows",
        ),
        (
            "alloc,2,18446744073709551615\n",
            "allocating 18446744073709551615 bytes overflows",
        ),
        ("alloc,2,1,024\n", "the row has 4 cells"),
        ("use,1,\n", "`stream` is missing"),
        ("version,2,\n", "the trace has format version 2"),
        ("alloc,2,\"1\nfree,2,\n", "a quote is never closed"),
        ("free,1", "the file is truncated"),
        ("\0\0free,1,\n", "the file is damaged"),
    ] {
        assert_refused(
            format!("{CLEAN}{row}").as_bytes(),
            &format!("line 7: {cause}"),
        );
    }
}

#[test]
fn a_killed_recorder_leaves_its_whole_lines() {
    for torn in ["", "alloc,5,12", "alloc,5,\"1"] {
        assert_eq!(
            read(format!("{CLEAN}{torn}{}", "\0".repeat(200_000))).events(),
            read(CLEAN).events()
        );
    }
}

#[test]
fn files_of_the_wrong_kind_are_refused_by_cause() {
    assert_refused(io::empty(), "the file is empty");
    assert_refused(&b"op,id,bytes\n"[..], "no allocation");
    assert_refused(&b"op,id,size\n"[..], "line 1 has no `bytes` column");
    assert_refused(&b"{\"a\": 1}"[..], "JSON of another kind");
    assert_refused(&b"PK\x03\x04\x14\0"[..], "zip archive cannot be read");
    let packed = gzip(CLEAN.as_bytes());
    assert_refused(&packed[..packed.len() - 5], "truncated");
    let error = Trace::read("no-such-trace.csv").unwrap_err();
    assert!(error.to_string().starts_with("no-such-trace.csv: "));
    assert_eq!(error.io_kind(), Some(io::ErrorKind::NotFound));
}

#[test]
fn endless_input_is_refused() {
    assert_refused(io::repeat(b'a'), "longer than the limit");
    assert_refused(io::repeat(b'\n'), "found no header");
    for (byte, cause) in [
        (b'a', "longer than the limit"),
        (b',', "more than 1024 cells"),
        (b'\n', "empty lines"),
    ] {
        assert_refused(CLEAN.as_bytes().chain(io::repeat(byte)), cause);
    }
    let bomb = [gzip(CLEAN.as_bytes()), gzip(&vec![0; 1 << 20]).repeat(4000)].concat();
    assert_refused(&bomb[..], "unpacks to more than");
}

#[test]
fn written_names_stay_text_and_read_back() {
    let names = [
        "plain",
        "=1+1",
        "-x",
        "@a",
        "'q",
        "'=q",
        "a,\"b\"\nc",
        " pad ",
        "end ",
        "\t=x",
        "né;",
    ];
    let mut writer = TraceWriter::new(Vec::new()).unwrap();
    for (id, name) in (0..).zip(names) {
        writer.alloc(u64::MAX - id, 1, 7, Some(name)).unwrap();
    }
    writer
        .alloc(0, 1, 7, Some(&format!("\0{}", "é".repeat(40_000))))
        .unwrap();
    writer.use_on(u64::MAX, 8).unwrap();
    writer.free(u64::MAX, 7).unwrap();
    writer.step().unwrap();
    let text = String::from_utf8(writer.into_inner()).unwrap();
    assert!(text.contains(",'=1+1\n") && text.contains(",'-x\n") && text.contains(",'@a\n"));
    let trace = read(text);
    assert_eq!(
        std::array::from_fn(|index| trace.name(index).unwrap()),
        names
    );
    assert_eq!(
        trace.name(names.len()).unwrap(),
        format!("\u{fffd}{}", "é".repeat(511))
    );
    assert_eq!(
        trace.events()[names.len() + 1..],
        [
            Event::Use { slot: 0, stream: 1 },
            Event::Free {
                slot: 0,
                stream: 0,
                size: 1
            },
            Event::Step
        ]
    );
}

#[test]
fn a_failed_builder_call_adds_nothing() {
    let mut builder = TraceBuilder::new();
    builder.alloc(1, 10).unwrap();
    assert!(
        builder.alloc_on(1, 10, 5, None).is_err()
            && builder.free(2).is_err()
            && builder.use_on(2, 5).is_err()
    );
    assert!(builder.alloc(2, u64::MAX).is_err());
    builder.free_on(1, 0).unwrap();
    let trace = builder.finish();
    assert_eq!(
        (
            trace.events().len(),
            trace.stream_count(),
            trace.peak_live_bytes(),
            trace.line(0)
        ),
        (2, 1, 10, None)
    );
}

#[test]
fn numbers_of_every_length_are_written_exactly() {
    let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]);
    for number in edges.chain([1_234_567_890, u64::MAX]) {
        let mut writer = TraceWriter::new(Vec::new()).unwrap();
        writer.get_mut().clear();
        writer.alloc(number, number, number, None).unwrap();
        writer.free(number, number).unwrap();
        let expected = format!("alloc,{number},{number},{number},\nfree,{number},,{number},\n");
        assert_eq!(String::from_utf8(writer.into_inner()).unwrap(), expected);
    }
}
