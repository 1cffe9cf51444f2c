"""What an onlooker makes of the messages, and how it is put on a terminal."""

import time

from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Received
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Presence, Role, Status, UpdateReady
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.report import terminal
from sdflmq_pso.runtime.watch_view import View

TOPICS = Topics("plant")
PARENT = {"top": None, "mid": "top", "a": "mid", "b": "mid"}


def id(sequence, session="c"):
    return MessageId(session=session, job=1, round=3, attempt=1, sequence=sequence)


class Onlooker(View):
    def __init__(self, parent=None):
        super().__init__(TOPICS)
        self.says()
        if parent:
            self.roles(parent, 1)

    def hear(self, topic, message, now=0):
        self.receive(Received(topic, wire.dump(message)), now)

    def says(self, state="running", **fields):
        self.hear(TOPICS.coordinator, Status(state=state, session="c", run="run", epoch=1, **fields))

    def roles(self, parent, sequence, phase="train", session="c", site=None):
        fixed = {"to": "i", "model": 0, "slot": 0, "codec": "json", "chunk_bytes": 1000, "phase": phase}
        for name, children in Tree.forest(parent).children.items():
            role = Role(
                id=id(sequence, session),
                parent=parent[name],
                children=dict.fromkeys(children, "roll"),
                **fixed,
            )
            self.hear(TOPICS.at(site).role(name), role)

    def notices(self, *names, sequence=1, site=None):
        for name in names:
            self.hear(TOPICS.at(site).timing(name), UpdateReady(session="i", id=id(sequence)))

    def beat(self, name, now=0, **fields):
        self.hear(TOPICS.member(name), Presence(**{"session": "i"} | fields), now)


def test_the_wait_moves_up_the_tree_with_the_notices():
    view = Onlooker(PARENT)
    assert view.picture(0).waiting_for == ["a", "b"]
    view.notices("a")
    assert view.picture(0).members == {"a": "sent", "b": "working", "mid": "waiting", "top": "waiting"}
    view.notices("b")
    assert view.picture(0).waiting_for == ["mid"]


def test_heartbeats_show_an_aggregator_that_trains_and_a_part_that_is_stuck():
    view = Onlooker(PARENT)
    view.notices("a", "b")
    view.beat("top", role=id(1), waiting=("mid", "top"))
    view.beat("mid", role=id(1), waiting=("b",))
    assert view.picture(0).members == {"a": "sent", "b": "sending", "mid": "waiting", "top": "working"}
    view.notices("mid")
    assert view.picture(0).waiting_for == ["top"]


def test_late_messages_and_other_runs_change_nothing():
    view = Onlooker()
    view.roles(PARENT, 2)
    before = view.picture(0)
    view.roles({"a": None, "b": "a"}, 1)
    view.roles({"a": None, "b": "a"}, 9, session="other")
    view.notices("a", sequence=1)
    view.beat("a", session="namesake", state="left")
    view.receive(Received(TOPICS.coordinator, b"{not json"), 0)
    assert view.picture(0) == before


def test_the_training_tree_stays_during_the_evaluation():
    view = Onlooker(PARENT)
    view.roles({"a": None, "b": "a"}, 2, "test")
    picture = view.picture(0)
    assert (picture.parent, picture.phase, picture.waiting_for) == (PARENT, "test", ["b"])


def test_those_who_leave_or_fall_silent_are_no_members():
    view = Onlooker(PARENT)
    view.beat("a", state="gone")
    assert list(view.picture(0).members) == ["b", "mid", "top"]
    view.beat("b", now=15)
    picture = view.picture(21)
    assert (picture.state, picture.members) == ("silent", {"b": "idle"})


def test_a_small_tree_is_shown_whole():
    view = Onlooker(PARENT)
    view.notices("a")
    view.beat("new\x1b[2J")
    assert terminal.screen(view.picture(0), 24).splitlines() == [
        "plant: running, round 3, training, clients: 5, waiting for b",
        "top           root        waiting",
        "└─ mid        aggregator  waiting",
        "   ├─ a       trainer     sent",
        "   └─ b       trainer     working  <- waited for",
        r"'new\x1b[2J'              idle",
    ]


def test_a_notice_about_a_child_does_not_end_the_wait_for_its_sender():
    view = Onlooker(PARENT)
    view.notices("a", "b")
    view.hear(TOPICS.timing("mid"), UpdateReady(session="i", id=id(1), about="a"))
    assert view.picture(0).waiting_for == ["mid"]


def test_sites_group_their_trees_under_the_bytes_on_their_link():
    view = Onlooker()
    view.says(site_bytes={"mill": {"up": 1_000_000, "down": 2_500_000}, "dark": {"up": 0, "down": 900}})
    view.roles({"m1": None, "m2": "m1"}, 1, site="mill")
    view.roles({"x": None, "y": None}, 1)
    view.notices("m2", site="mill")
    view.notices("x")
    assert terminal.screen(view.picture(0), 24).splitlines() == [
        "plant: running, round 3, training, clients: 4, waiting for m1, y",
        "site mill: 1 working, 1 sent; last round 1.0 MB up, 2.5 MB down",
        "  m1     root     working  <- waited for",
        "  └─ m2  trainer  sent",
        "no site: 1 sent, 1 working",
        "  x      root     sent",
        "  y      root     working  <- waited for",
        "site dark: no client is heard; last round 0 bytes up, 900 bytes down",
    ]


def test_twenty_sites_take_a_line_each_and_open_at_the_straggler():
    view = Onlooker()
    for site in (f"s{number}" for number in range(20)):
        tree = Tree.balanced([f"{site}-{i}" for i in range(40)], 39)
        view.roles(tree.parent, 1, site=site)
        view.notices(*tree.parent.keys() - {"s17-0", "s17-9"}, site=site)
    lines = terminal.screen(view.picture(0), 24).splitlines()
    assert (len(lines), lines[1][:9], lines[-1]) == (24, "site s17:", "site s19: 40 sent")
    assert lines[3].split() == ["├─", "s17-9", "trainer", "working", "<-", "waited", "for"]


def test_times_are_the_coordinators_own_and_shown_in_local_time():
    def times(**fields):
        view.says(started=time.mktime((2026, 3, 1, 9, 0, 0, 0, 0, -1)), **fields)
        return (
            terminal.screen(view.picture(0), 24).splitlines()[1].removeprefix("started 2026-03-01 09:00:00")
        )

    view = Onlooker()
    assert times(uptime=200, round_began=165) == ", up for 3 min 20 s, 35 s since the last model"
    assert times(uptime=7500, state="finished") == ", ended 2026-03-01 11:05:00, after 2 h 5 min"
    assert times(state="gone") == times(uptime=1e300) == ""


def test_853_clients_fit_a_screen_that_leads_to_the_straggler():
    tree = Tree.balanced([f"client-{i}" for i in range(853)], 4)
    view, path = Onlooker(tree.parent), ["client-600"]
    while tree.parent[path[-1]]:
        path.append(tree.parent[path[-1]])
    view.notices(*tree.parent.keys() - path)
    text = terminal.screen(view.picture(0), 24)
    assert len(text.splitlines()) <= 24
    assert all(f"{name} " in text for name in path)
    assert text.count("<- waited for") == 1
