"""What ear.conf lets each user do."""

import grp
import os
import pwd

import pytest
from msgspec.structs import replace

from earpy.config.identity import Peer
from earpy.config.loader import load_config
from earpy.config.model import Config, NodeConfig
from earpy.config.permissions import User, grant, is_admin, is_authorized, user_of
from earpy.core.grants import Grant, Wish
from earpy.core.model_choice import ModelChoice

SITE = """
Policy=min_energy Settings=0.05 DefaultPstate=1
Policy=min_time Settings=0.7 DefaultFreq=2.0
Policy=daring Settings=0.3 Privileged=1
AuthorizedUsers=ann
AuthorizedGroups=tuners
AuthorizedAccounts=research
AdminUsers=boss
AdminGroups=wheel
EnergyTag=slow pstate=6 groups=climate
"""
NO_SUCH_ID = 3_999_999
BOB = User("bob", NO_SUCH_ID, frozenset({"users"}))
ANN = BOB._replace(name="ann")
CLIMATE = BOB._replace(groups=frozenset({"climate"}))
DEFAULT = Grant("min_energy", 0.05, None, 1)
SLOW = Grant("monitoring", default_pstate=6, is_fixed=True, energy_tag="slow")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "ear.conf").write_text(SITE)
    return load_config(tmp_path / "ear.conf")


def granted(config, user, wish):
    answer = grant(config, config.for_node(), user, wish)
    return replace(answer, notes=[]), len(answer.notes)


@pytest.mark.parametrize(
    ("user", "authorized", "admin"),
    [
        (BOB, False, False),
        (BOB._replace(name=None), False, False),
        (BOB._replace(name="Ann"), False, False),
        (BOB._replace(name="tuners"), False, False),
        (ANN, True, False),
        (BOB._replace(groups=frozenset({"users", "tuners"})), True, False),
        (BOB._replace(account="research"), True, False),
        (BOB._replace(name="boss"), True, True),
        (BOB._replace(groups=frozenset({"wheel"})), True, True),
        (BOB._replace(uid=0), True, True),
        (BOB._replace(uid=os.geteuid()), True, True),
    ],
)
def test_who_is_authorized_and_who_is_an_admin(config, user, authorized, admin):
    assert (is_authorized(user, config), is_admin(user, config)) == (authorized, admin)


def test_authorizing_all_makes_nobody_an_admin():
    config = Config(authorized_groups=frozenset({"all"}))
    assert (is_authorized(BOB, config), is_admin(BOB, config)) == (True, False)


def test_a_peer_has_the_systems_names_or_none():
    user = user_of(Peer(1, 1, 2))
    assert user.name == pwd.getpwuid(1).pw_name
    assert grp.getgrgid(2).gr_name in user.groups
    assert user_of(Peer(1, NO_SUCH_ID, NO_SUCH_ID)) == User(None, NO_SUCH_ID, frozenset())


@pytest.mark.parametrize(
    ("user", "wish", "expected", "notes"),
    [
        (BOB, Wish(), DEFAULT, 0),
        (BOB, Wish("MIN_TIME_TO_SOLUTION"), Grant("min_time", 0.7, 2_000_000), 0),
        (BOB, Wish("monitoring"), Grant("monitoring"), 0),
        (BOB, Wish("daring"), DEFAULT, 1),
        (BOB, Wish("/home/bob/own.py"), DEFAULT, 1),
        (BOB, Wish(limit=0.5, default_khz=1_000_000), DEFAULT, 2),
        (BOB, Wish(energy_tag="slow"), DEFAULT, 1),
        (ANN, Wish(limit=0), replace(DEFAULT, may_tune=True), 0),
        (ANN, Wish("daring"), Grant("daring", 0.3, may_tune=True), 0),
        (ANN, Wish("/home/Ann/Own.py"), Grant("/home/Ann/Own.py", may_tune=True), 0),
        (ANN, Wish(limit=0.2, default_khz=1_500_000), Grant("min_energy", 0.2, 1_500_000, may_tune=True), 0),
        (ANN, Wish(energy_tag="none"), replace(DEFAULT, may_tune=True), 1),
        (ANN, Wish("min_time", energy_tag="slow"), SLOW, 1),
        (CLIMATE, Wish(energy_tag="Slow"), SLOW, 0),
    ],
)
def test_wishes_in_production(config, user, wish, expected, notes):
    assert granted(config, user, wish) == (expected, notes)


def test_benchmarking_fixes_everyones_setting(config):
    config = replace(config, mode="benchmarking")
    fixed = Grant("monitoring", default_pstate=1, is_fixed=True)
    assert granted(config, BOB, Wish()) == (fixed, 0)
    assert granted(config, ANN, Wish("daring", 0.5, 1_000_000)) == (fixed, 3)
    assert granted(config, CLIMATE, Wish(energy_tag="slow")) == (SLOW, 0)
    assert granted(Config(mode="benchmarking"), ANN, Wish()) == (Grant("monitoring"), 0)


def test_a_site_that_lists_no_policy_rules_none_out():
    assert grant(Config(), NodeConfig(), BOB, Wish("/own.py")) == Grant("/own.py")


OWN = Wish("/home/own.py", model="/home/model.py")


@pytest.mark.parametrize(
    ("lines", "user", "allowed", "may_tune"),
    [
        ("", ANN, True, True),
        ("", BOB, False, False),
        ("PluginUsers=", ANN, False, True),
        ("PluginUsers=", BOB._replace(name="boss"), True, True),
        ("PluginUsers=bob", BOB, True, False),
        ("PluginUsers=bob", ANN, False, True),
        ("PluginGroups=climate", CLIMATE, True, False),
        ("PluginAccounts=lab", ANN._replace(account="lab"), True, True),
        ("PluginUsers=all", BOB, True, False),
    ],
)
def test_admins_decide_who_may_run_their_own_plugins(tmp_path, lines, user, allowed, may_tune):
    (tmp_path / "ear.conf").write_text(SITE + lines)
    answer, notes = granted(load_config(tmp_path / "ear.conf"), user, OWN)
    expected = (OWN.policy, OWN.model, 0) if allowed else ("min_energy", None, 2)
    assert (answer.policy, answer.model.name, notes) == expected
    assert (answer.may_tune, answer.bars_plugins) == (may_tune, bool(lines) and not allowed)


def test_what_the_site_ships_or_names_is_nobodys_own_plugin(tmp_path):
    (tmp_path / "ear.conf").write_text(SITE + "PluginUsers=\nPolicy=/opt/Site/gentle.py Settings=0.03")
    config = load_config(tmp_path / "ear.conf")
    answer, notes = granted(config, BOB, Wish("/opt/Site/gentle.py", model="neural"))
    assert (answer.policy, answer.limit, answer.model.name, notes) == ("/opt/Site/gentle.py", 0.03, "neural", 0)
    assert granted(config, ANN, Wish("energy_delay"))[0].policy == "energy_delay"
    assert granted(config, ANN, Wish("installed_by_ann"))[0].policy == "min_energy"


def test_being_listed_for_plugins_opens_no_privileged_policy(config):
    answer, notes = granted(replace(config, plugin_users=frozenset({"bob"})), BOB, Wish("daring"))
    assert (answer.policy, notes) == ("min_energy", 1)


@pytest.mark.parametrize(
    ("field", "name"),
    [("", "ear_linear"), ("energy_model=avx512_model.so", "ear_avx512"), ("energy_model=imc_linear_model.so", None)],
)
def test_the_grant_carries_the_nodes_model(tmp_path, field, name):
    (tmp_path / "ear.conf").write_text(
        "CoefficientsDir=/etc/ear/coeffs\nPluginPowerModel=/opt/ear/basic_model.so\n"
        f"Tag=thin default=yes coeffs=coeffs.Thin max_avx512=2.3 {field}\nIsland=3 Nodes=n1"
    )
    config = load_config(tmp_path / "ear.conf")
    assert grant(config, config.for_node("n1"), ANN, Wish()).model == ModelChoice(
        name=name, coefficients_dir="/etc/ear/coeffs", coefficients_name="coeffs.Thin", island=3, max_avx512_khz=2300000
    )
