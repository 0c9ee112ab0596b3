//! Paging gives each record once, or says why it cannot.

use std::time::Duration;

use axum::Json;
use serde_json::{Value, json};

use crate::support::api::{Api, Asked, rows};

const ALL: std::ops::Range<i64> = 0..10;

/// Three records from `at`, and where the next ones start.
fn page(at: Option<i64>) -> (Value, Option<i64>) {
    let at = at.unwrap_or(0);
    (rows(at..(at + 3).min(ALL.end)), (at + 3 < ALL.end).then_some(at + 3))
}

#[track_caller]
fn loads_all(endpoint: &str, api: &Api) {
    let project = api.project("", &format!("endpoint = {{ {endpoint} }}"));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter(ALL), "{endpoint}");
}

#[track_caller]
fn is_refused(endpoint: &str, words: &[&str], answer: fn(&Asked) -> Value) {
    let api = Api::json(answer);
    let project = api.project("", &format!("endpoint = {{ {endpoint} }}"));
    project.run().fails(1, words);
    assert!(project.ids("rows").is_empty());
}

#[test]
fn records_and_paging_are_detected() {
    let link = |asked: &Asked, next: Option<i64>| {
        next.map(|at| format!("http://{}/v1/rows?at={at}", asked.header("host")))
    };
    type Frame = fn(Value, Option<String>, Option<i64>) -> Value;
    let styles: [(&str, Frame); 7] = [
        ("at", |rows, link, _| json!({"count": 10, "next": link, "results": rows})),
        (
            "at",
            |rows, link, _| json!({"@odata.context": "x", "@odata.nextLink": link, "value": rows}),
        ),
        ("at", |rows, link, _| json!({"d": {"results": rows, "__next": link}})),
        (
            "at",
            |rows, link, _| json!({"errors": [], "users": rows, "_links": {"next": {"href": link}}}),
        ),
        (
            "at",
            |rows, _, next| json!({"data": rows, "links": {"next": next.map(|at| format!("?at={at}"))}}),
        ),
        (
            "cursor",
            |rows, _, next| json!({"members": rows, "response_metadata": {"next_cursor": next.map_or(String::new(), |at| at.to_string())}}),
        ),
        (
            "pageToken",
            |rows, _, next| json!({"kind": "list", "files": rows, "nextPageToken": next}),
        ),
    ];
    for (param, frame) in styles {
        loads_all(
            "",
            &Api::json(move |asked| {
                let (rows, next) = page(asked.number_at(param));
                frame(rows, link(asked, next), next)
            }),
        );
    }
    loads_all(
        "",
        &Api::json(
            |asked| json!({"total_pages": 4, "items": page(asked.number_at("page").map(|page| 3 * (page - 1))).0}),
        ),
    );
    loads_all(
        "",
        &Api::start(move |asked| {
            let (rows, next) = page(asked.number_at("at"));
            let next = link(asked, next)
                .map(|link| format!(", <{link}>; rel=\"next\""))
                .unwrap_or_default();
            ([("link", format!("</v1/rows?a,b>; rel=\"first\"{next}"))], Json(rows))
        }),
    );
}

#[test]
fn each_paginator_works_in_the_query_and_in_the_body() {
    let by = |name: &'static str, factor: i64| {
        Api::start(move |asked| {
            let at = if asked.body.is_empty() {
                asked.number_at(name)
            } else {
                asked.json()["q"][name].as_i64()
            };
            let (rows, next) = page(at.map(|at| at * factor));
            let link = next.map(|at| format!("/v1/rows?{name}={at}"));
            let headers = [
                ("x-after", next.map_or(String::new(), |at| at.to_string())),
                ("link", link.as_ref().map_or(String::new(), |link| format!("<{link}>; rel=more"))),
            ];
            (
                headers,
                Json(
                    json!({"a": {"b": rows}, "after": next, "on": link, "size": 10, "sheets": 4, "more": next.is_some()}),
                ),
            )
        })
    };
    let post = "method = 'POST', json = { q = { keep = 1 } }";
    let cases = [
        ("at", 1, "", "type = 'json_link', next_url_path = 'on'"),
        ("at", 1, "", "type = 'header_link', links_next_key = 'more'"),
        ("at", 1, "", "type = 'header_cursor', cursor_key = 'X-After', cursor_param = 'at'"),
        ("cursor", 1, "", "type = 'cursor', cursor_path = 'after'"),
        (
            "at",
            1,
            post,
            "type = 'cursor', cursor_path = '$.after', cursor_body_path = 'q.at', has_more_path = 'more'",
        ),
        ("offset", 1, "", "type = 'offset', limit = 3"),
        ("skip", 1, "", "type = 'offset', limit = 5, offset_param = 'skip', total_path = 'size'"),
        (
            "at",
            1,
            post,
            "type = 'offset', limit = 3, offset_body_path = 'q.at', limit_body_path = 'q.n'",
        ),
        ("page", 3, "", "type = 'page_number', total_path = 'sheets'"),
        ("at", 3, post, "type = 'page_number', page_body_path = 'q.at', has_more_path = 'more'"),
    ];
    for (name, factor, more, paginator) in cases {
        loads_all(
            &format!("data_selector = 'a.b', paginator = {{ {paginator} }}, {more}"),
            &by(name, factor),
        );
    }
    let api = by("offset", 1);
    let project = api
        .project("paginator = { type = 'offset', limit = 3, offset = 3, maximum_offset = 9 }", "");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter(3..9));
}

#[test]
fn a_last_page_that_still_has_a_cursor_ends_paging() {
    const CURSOR: &str = "paginator = { type = 'cursor', cursor_path = 'next' }";
    type End = fn(Value, i64) -> Value;
    let ends: [End; 4] = [
        |rows, at| json!({"users": rows, "next": at}),
        |rows, at| json!({"users": rows, "next": at + 1000, "has_more": false}),
        |rows, at| {
            if at < 10 {
                json!({"users": rows, "next": 10})
            } else {
                json!({"users": null, "next": 10})
            }
        },
        |rows, at| json!({"users": rows, "next": at + 1}),
    ];
    for end in ends {
        loads_all(
            CURSOR,
            &Api::json(move |asked| match page(asked.number_at("cursor")) {
                (rows, Some(next)) => json!({"users": rows, "next": next}),
                (rows, None) => end(rows, asked.number_at("cursor").unwrap()),
            }),
        );
    }
    loads_all(
        "paginator = 'page_number'",
        &Api::json(|asked| page(asked.number_at("page").map(|page| 3 * page.min(3))).0),
    );
}

#[test]
fn an_empty_page_in_the_middle_is_not_the_end() {
    loads_all(
        "",
        &Api::json(|asked| match asked.number {
            0 | 2 => {
                json!({"value": [], "@odata.nextLink": format!("/v1/rows?n={}", asked.number)})
            }
            1 => json!({"value": rows(0..4), "@odata.nextLink": "/v1/rows?n=1"}),
            _ => json!({"value": rows(4..10)}),
        }),
    );
}

#[test]
fn pages_that_are_fetched_ahead_keep_their_order_and_survive_a_wrong_guess() {
    let api = Api::json(|asked| {
        let at = asked.number_at("offset").unwrap();
        std::thread::sleep(Duration::from_millis(if at == 4 { 200 } else { 0 }));
        let ids = at..(at + if at == 8 { 3 } else { 4 }).min(40);
        json!({"total": 40, "data": Vec::from_iter(ids.map(|id| json!({"id": id, "group": id / 20})))})
    });
    let project = api.project(
        "paginator = { type = 'offset', limit = 4 }",
        "write_disposition = 'merge'\nprimary_key = 'group'\n[resources.all]\nendpoint = 'rows'",
    );
    project.run().succeeds();
    assert_eq!((project.ids("all"), project.ids("rows")), (Vec::from_iter(0..40), vec![19, 39]));
    assert!(
        api.requests().iter().any(|asked| asked.number_at("offset") == Some(12)),
        "nothing was fetched ahead"
    );
}

#[test]
fn an_early_end_or_a_loop_is_an_error() {
    const CURSOR: &str = "paginator = { type = 'cursor', cursor_path = 'next' }";
    const OFFSET: &str = "paginator = { type = 'offset', limit = 3 }";
    is_refused("", &["3 of 10 records", "paginator"], |_| json!({"data": rows(0..3), "total": 10}));
    is_refused("", &["there is more"], |_| json!({"data": rows(0..3), "has_more": true}));
    is_refused(
        "paginator = 'json_link'",
        &["names a next page"],
        |_| json!({"data": rows(0..3), "nextLink": "/more"}),
    );
    is_refused(
        CURSOR,
        &["page 2", "ignore `cursor`"],
        |asked| json!({"data": rows(0..3), "next": asked.number + 1}),
    );
    is_refused(
        CURSOR,
        &["leads back"],
        |asked| json!({"data": rows([asked.number as i64]), "next": 1 + asked.number % 3}),
    );
    is_refused(
        CURSOR,
        &["cursor_repeats"],
        |asked| json!({"data": rows([asked.number as i64]), "next": "same"}),
    );
    is_refused(OFFSET, &["ignore `offset`"], |_| rows(0..3));
    is_refused(
        OFFSET,
        &["3 of 10 records"],
        |asked| json!({"total": 10, "data": rows(asked.number_at("offset").unwrap()..3)}),
    );
    is_refused(
        "data_selector = 'Data'",
        &["nothing at `Data`", "its keys are: data"],
        |_| json!({"data": rows(0..3)}),
    );
    is_refused(
        "",
        &["`groups` or at `users`", "data_selector"],
        |_| json!({"users": rows(0..3), "groups": rows(0..1)}),
    );
    is_refused(CURSOR, &["page 2", "quota"], |asked| {
        if asked.number == 0 {
            json!({"data": rows(0..3), "next": 1})
        } else {
            json!({"data": null, "errors": ["quota"]})
        }
    });
    is_refused(CURSOR, &["page 2", "nothing at `data`"], |asked| {
        if asked.number == 0 {
            json!({"data": rows(0..3), "next": 1})
        } else {
            json!({"message": "busy"})
        }
    });
}

#[test]
fn a_server_may_scroll_under_one_cursor() {
    let api =
        Api::json(|asked| json!({"data": page(Some(3 * asked.number as i64)).0, "id": "same"}));
    loads_all("paginator = { type = 'cursor', cursor_path = 'id', cursor_repeats = true }", &api);
}

#[test]
fn an_offset_counts_as_the_server_does() {
    let from = |asked: &Asked| asked.number_at("offset").unwrap();
    let orders = move |asked: &Asked| {
        (from(asked)..(from(asked) + 2).min(5))
            .map(|order| json!({"lines": rows(2 * order..2 * order + 2)}))
            .collect::<Value>()
    };
    loads_all(
        "data_selector = '[*].lines[*]', paginator = { type = 'offset', limit = 2 }",
        &Api::json(orders),
    );
    let with_hidden = [0, -1, 1, 2, 3, -1, 4, 5, 6, 7, 8, 9];
    let visible = move |asked: &Asked| {
        rows(with_hidden.into_iter().skip(from(asked) as usize).take(3).filter(|id| *id >= 0))
    };
    loads_all("paginator = { type = 'offset', limit = 3 }", &Api::json(visible));
}

#[test]
fn pages_may_count_from_zero_or_one_and_have_a_gap() {
    for base in [0, 1] {
        let api = Api::json(move |asked| {
            let number = asked.number_at("page").map_or(0, |page| (page - base).max(0));
            json!({"totalPages": 5, "content": match number { 0 => page(None).0, 1 => rows([]), _ => page(Some(3 * number - 3)).0 }})
        });
        loads_all("", &api);
        loads_all(
            "paginator = 'page_number'",
            &Api::json(move |asked| {
                page(asked.number_at("page").map(|page| 3 * (page - base).max(0))).0
            }),
        );
    }
}

#[test]
fn other_signs_of_more_are_heeded_and_a_sync_token_is_none() {
    is_refused(
        "data_selector = 'data.a.b.nodes'",
        &["there is more"],
        |_| json!({"data": {"a": {"b": {"nodes": rows(0..3), "pageInfo": {"hasNextPage": true}}}}}),
    );
    is_refused("", &["there is more"], |_| json!({"incidents": rows(0..3), "more": true}));
    is_refused(
        "",
        &["6 of 10 records"],
        |asked| json!({"count": 10, "results": page(asked.number_at("at")).0, "next": (asked.number == 0).then_some("?at=3")}),
    );
    is_refused("", &["Quota"], |_| json!({"success": false, "message": "Quota", "data": null}));
    is_refused("", &["denied"], |_| json!({"data": rows(0..3), "errors": [{"message": "denied"}]}));
    is_refused(
        "paginator = 'page_number'",
        &["after 100 pages"],
        |asked| json!([{"id": 1, "signed": asked.number}]),
    );
    Api::start(|_| ([("x-total-count", "6")], Json(rows(0..2))))
        .project("", "")
        .run()
        .fails(1, &["2 of 6"]);
    Api::json(|_| rows(0..10))
        .project("", "")
        .run()
        .succeeds()
        .prints("only the first page of 10 records");
    loads_all(
        "paginator = { type = 'cursor', cursor_path = 'nextPageToken' }",
        &Api::json(|_| json!({"items": rows(ALL), "nextSyncToken": "x"})),
    );
    loads_all(
        "",
        &Api::json(|asked| {
            let (rows, next) = page(asked.param("offset").map(|at| at[3..].parse().unwrap()));
            json!({"records": rows, "offset": next.map(|at| format!("itr{at}"))})
        }),
    );
}

#[test]
fn a_misspelt_path_to_the_next_page_stops_the_run() {
    let cursor = "paginator = { type = 'cursor', cursor_path = 'meta.nxt' }";
    is_refused(
        cursor,
        &["`meta.nxt`", "3 pages", "meta.total_pages"],
        |_| json!({"data": rows(0..3), "meta": {"page": 1, "total_pages": 3}}),
    );
    is_refused(cursor, &["30 records"], |_| json!({"data": rows(0..10), "total": 30}));
    let links = "paginator = { type = 'json_link', next_url_path = '_links.next.href' }";
    let last =
        Api::json(|_| json!({"items": rows(0..3), "total": 4, "_links": {"self": {"href": "/"}}}));
    last.project("", &format!("endpoint = {{ {links} }}")).run().succeeds();
    is_refused(
        cursor,
        &["it has `meta.next`"],
        |_| json!({"data": rows(0..3), "meta": {"next": "x"}}),
    );
    let only = Api::json(|_| json!({"items": rows(ALL), "total": 10, "nextSyncToken": "x"}));
    loads_all("paginator = { type = 'cursor', cursor_path = 'nextPageToken' }", &only);
}

#[test]
fn check_holds_the_key_and_the_cursor_against_the_first_page() {
    let api =
        Api::json(|_| json!({"data": [{"id": 1, "meta": {"updatedAt": 2}}], "next": "?page=2"}));
    let check = |keys| api.project("", keys).freshet("check");
    check("incremental.cursor_path = 'meta.updatedAt'").succeeds().prints("a way to the next");
    check("incremental.cursor_path = 'meta.updatedAtt'").fails(1, &["did you mean"]);
    check("write_disposition = 'merge'\nprimary_key = 'ticket_id'").fails(1, &["has: id, meta"]);
}
