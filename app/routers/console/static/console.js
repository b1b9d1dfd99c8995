// Keeps a rollout's progress current. Every page works without this script.
const PAUSE_MS = 3000;

async function follow(region) {
  while (region.hasAttribute("data-live")) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    if (document.hidden) continue;
    const reply = await fetch(location.href).catch(() => null);
    if (!reply?.ok) continue;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.getElementById(region.id);
    if (!fresh) return;
    if (fresh.innerHTML !== region.innerHTML) region.replaceChildren(...fresh.childNodes);
    region.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  }
}

document.querySelectorAll("[data-live]").forEach(follow);
