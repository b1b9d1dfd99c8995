// Who is signed in. This is all that the page asks of the shop's backend.
import { request } from "./problems.js";

/** `{customer, name, service, token}`, or null if nobody is signed in. */
export let account = null;

const fetchAccount = async () => (await request("/token", { method: "POST" })).json();
const startOver = () => location.replace("/");

// A browser's tabs share the cookie, so they sign in and out together.
const otherTabs = new BroadcastChannel("account");
otherTabs.onmessage = startOver;

export async function loadAccount() {
  account = await fetchAccount();
}

/** Replace an expired token. One for another customer is never used, since the open chat is not theirs. */
export async function renewToken() {
  const renewed = await fetchAccount();
  if (renewed?.customer !== account.customer) {
    startOver();
    throw new Error("The customer has signed out.");
  }
  account = renewed;
}

export async function signIn(customer) {
  await request("/sign-in", { method: "PUT", json: { customer } });
  otherTabs.postMessage("signed in");
  location.reload();
}

export async function signOut() {
  await request("/sign-in", { method: "DELETE" });
  otherTabs.postMessage("signed out");
  sessionStorage.clear();
  startOver();
}
