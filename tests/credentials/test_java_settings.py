"""Maven's and Gradle's settings reach a worker without their credentials."""

import pytest

from fleet.credentials import java_settings
from fleet.runner.local.packages import packages

SETTINGS = """<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0">
  <!-- <password>s3cret</password> -->
  <localRepository>/home/me/jars</localRepository>
  <servers>
    <server><id>plain</id><username>me</username><password>s3cret</password></server>
    <server><id>header</id><configuration><httpHeaders><property>
      <name>Private-Token</name><value>s3cret</value></property></httpHeaders></configuration></server>
    <server><id>other</id><configuration><login>s3cret</login></configuration></server>
    <server><id>named</id><username>me</username><password>${env.NEXUS_TOKEN}</password></server>
  </servers>
  <proxies><proxy><host>proxy.example</host><username>me</username><password>s3cret</password></proxy></proxies>
  <mirrors><mirror><url>https://me:s3cret@nexus.example/maven</url></mirror></mirrors>
  <profiles><profile><properties>
    <sonar.login>s3cret</sonar.login><gpg.passphrase>s3cret</gpg.passphrase><skipITs>true</skipITs>
    <db>https://db.example/?password=s3cret</db>
  </properties></profile></profiles>
</settings>"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_maven_s_settings_keep_all_but_their_logins(tmp_path, encoding):
    (tmp_path / ".m2").mkdir()
    (tmp_path / ".m2/settings.xml").write_text(f'<?xml version="1.0" encoding="UTF-8"?>\r\n{SETTINGS}', encoding)
    found = packages(tmp_path, {}, tmp_path / "cache", is_open=True)
    text = found.files[".m2/settings.xml"]
    assert "s3cret" not in text and "jars" not in text and not found.warnings
    assert all(kept in text for kept in ("${env.NEXUS_TOKEN}", "proxy.example", "<skipITs>true"))
    assert "https://nexus.example/maven" in found.registries
    assert not any("maven.apache.org/SETTINGS" in url for url in found.registries)


def test_a_closed_network_s_proxy_replaces_the_user_s_and_a_broken_file_is_named(tmp_path):
    assert "proxy.example" not in java_settings.maven_settings(SETTINGS, 3128)
    (tmp_path / ".m2").mkdir()
    (tmp_path / ".m2/settings.xml").write_text(SETTINGS[:-3])
    (tmp_path / "gradle/init.d").mkdir(parents=True)
    (tmp_path / "gradle/init.d/keys.gradle.kts").write_text('val apiToken = "s3cret"')
    found = packages(tmp_path, {"GRADLE_USER_HOME": f"{tmp_path}/gradle"}, tmp_path / "cache", is_open=False)
    assert "s3cret" not in str(found.files)
    assert all("127.0.0.1" in found.files[name] for name in (".m2/settings.xml", ".gradle/gradle.properties"))
    maven, gradle = found.warnings
    assert "settings.xml: it is not valid XML" in maven and "keys.gradle.kts" in gradle


def test_gradle_s_properties_keep_only_what_is_known_to_be_harmless():
    text = """# old=s3cret
org.gradle.jvmargs=-Xmx2g \\
    -Dnexus.password=s3cret
systemProp.https.proxyHost : proxy.example
systemProp.https.proxyPassword=s3cret
signing.inMemory=first\\
    s3cret
ossrhLogin=s3cret
slackWebhook=https://hooks.example/services/s3cret
org.gradle.project.nexusLogin=s3cret
mirror=https\\://me\\:s3cret@nexus.example/maven
"""
    assert java_settings.gradle_properties(text).splitlines() == [
        "org.gradle.jvmargs=-Xmx2g ",
        "systemProp.https.proxyHost=proxy.example",
        "mirror=https\\://nexus.example/maven",
    ]


def test_settings_in_a_folder_that_the_profile_hides_are_not_copied(tmp_path):
    (tmp_path / ".m2").mkdir()
    (tmp_path / ".m2/settings.xml").write_text(SETTINGS)
    found = packages(tmp_path, {}, tmp_path / "cache", is_open=True, hidden=[tmp_path / ".m2"])
    assert ".m2/settings.xml" not in found.files


@pytest.mark.parametrize("script", ["def nexusPass = 's3cret'", 'header("Authorization", "Bearer s3cret-s3cret")'])
def test_an_init_script_with_a_login_outside_a_credentials_block_is_refused(script):
    with pytest.raises(ValueError, match="credential"):
        java_settings.gradle_script(script)
