//! Reading and writing tables of lifetimes.

use stowage_trace::lifetimes::{self, Lifetime};

#[test]
fn a_trace_becomes_half_open_lifetimes_with_distinct_ids() {
    let buffers =
        lifetimes::from_reader(&b"op,id,bytes\nalloc,5,10\nfree,5,\nalloc,5,20\n"[..]).unwrap();
    assert_eq!(
        buffers,
        [Lifetime::new("5", 0, 1, 10), Lifetime::new("5@2", 2, 3, 20)]
    );
}

#[test]
fn a_written_plan_reads_back_without_its_offsets() {
    let buffers = lifetimes::from_reader(
        &b"Plan\nSize;ID;Upper;Lower;Alignment\n8;=a,b;2;0;64\n\n4;c;3;1;\n"[..],
    )
    .unwrap();
    let mut csv = Vec::new();
    lifetimes::write(&mut csv, &buffers, &[0, 8], Some(&[0, 1])).unwrap();
    assert_eq!(
        csv,
        b"id,lower,upper,size,alignment,offset,arena\n\"'=a,b\",0,2,8,64,0,0\nc,1,3,4,1,8,1\n"
    );
    assert_eq!(lifetimes::from_reader(&csv[..]).unwrap(), buffers);
    assert!(lifetimes::write(Vec::new(), &buffers, &[0], None).is_err());
}

#[test]
fn a_bad_row_names_its_line_and_cause() {
    for (row, cause) in [
        ("a,0,1,1,1", "id \"a\" is already used on line 2"),
        ("b,5,4,1,1", "upper \"4\" is below lower 5"),
        ("b,0,1,x,1", "size \"x\" is not a whole number"),
        ("b,0,1,1,0", "alignment \"0\" must be at least 1"),
    ] {
        let csv = format!("id,lower,upper,size,alignment\na,0,1,1,1\n{row}\n");
        assert_eq!(
            lifetimes::from_reader(csv.as_bytes())
                .unwrap_err()
                .to_string(),
            format!("line 3: {cause}")
        );
    }
}

#[test]
fn a_spreadsheets_total_is_not_taken_for_a_buffer() {
    let read = |last: &str| {
        lifetimes::from_reader(
            format!("id,lower,upper,size\na,0,1,1\nb,0,1,2\n{last}\n").as_bytes(),
        )
    };
    assert_eq!(read("Total,0,2,3").unwrap_err().line(), Some(4));
    assert_eq!(read("total,0,2,64").unwrap().len(), 3);
}
