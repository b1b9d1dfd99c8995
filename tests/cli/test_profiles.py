import app
from tests.support.world import SOUL

LOCAL = '[provider]\nkind = "openai-compatible"\nbase_url = "http://127.0.0.1:1/v1"\n'


def write(home, toml=LOCAL, soul=SOUL, name="default"):
    folder = home / "profiles" / name
    folder.mkdir(parents=True)
    (folder / "profile.toml").write_text(toml)
    (folder / "SOUL.md").write_text(soul)


def test_the_version_is_the_packages(warmprefix):
    assert warmprefix("--version").ok == f"warmprefix {app.__version__}\n"


def test_init_writes_a_valid_profile_and_keeps_edits(warmprefix, home):
    assert "profiles/support" in warmprefix("init", "support").ok
    soul = home / "profiles/support/SOUL.md"
    soul.write_text("Mine.")
    assert "profiles/support" in warmprefix("init", "support").ok
    assert soul.read_text() == "Mine."
    assert warmprefix("check").ok.startswith("support: valid")


def test_init_refuses_a_name_that_leaves_the_home(warmprefix, tmp_path):
    assert "cannot name a profile" in warmprefix("init", "../elsewhere").error
    assert list(tmp_path.iterdir()) == []


def test_a_home_that_cannot_be_written_is_named(warmprefix, home):
    home.write_text("a file")
    assert str(home) in warmprefix("init").error


def test_check_changes_nothing(warmprefix, home):
    assert "warmprefix init" in warmprefix("check").error
    assert not home.exists()
    write(home)
    before = sorted(home.rglob("*"))
    assert "warning" not in warmprefix("check", "--strict").ok
    assert sorted(home.rglob("*")) == before


def test_check_names_the_broken_line_and_goes_on(warmprefix, home):
    write(home, '\nmodle = "x"\n', name="broken")
    write(home, name="sound")
    ran = warmprefix("check")
    assert "profiles/broken/profile.toml, line 2" in ran.error
    assert "sound: valid" in ran.out
    assert "broken" not in warmprefix("check", "sound").ok
    assert "no profile 'absent'" in warmprefix("check", "absent").error


def test_check_knows_the_toolsets_of_installed_plugins(warmprefix, home, tmp_path, monkeypatch):
    write(home, f'toolsets = ["weather"]\n{LOCAL}')
    assert "weather" in warmprefix("check").error

    metadata = tmp_path / "site/weather-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: weather\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[warmprefix]\nweather = checked_weather\n")
    (tmp_path / "site/checked_weather.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "default: valid" in warmprefix("check").ok


def test_a_bad_setting_is_named_and_a_key_is_not_shown(warmprefix, monkeypatch):
    monkeypatch.setenv("WARMPREFIX_API_KEYS", "s3cret")
    line = warmprefix("check").error
    assert "WARMPREFIX_API_KEYS" in line
    assert "s3cret" not in line
