// Package heartbeat keeps checks on the services that a Nomad agent registered
// for itself in Consul. Each beat compares what Consul has with what it should
// have, so a restart of Consul, Nomad or the heartbeat needs no special case.
//
// No fault in healthcert may take an agent out of DNS. So each service gets two checks: a TCP check, which
// Consul runs, and a verdict, which the heartbeat sets and which never expires.
//
// # One beat
//
//  1. watcher.go keeps asking whether the agent runs and whether it is healthy, by the two questions in ask.go.
//  2. beat.go reads Consul's services and checks, and puts them with the latest answers into an observation.
//  3. decide.go turns the observation into a list of writes. agent.go says which services are the agent's, and
//     verdict.go judges each. All three are pure, and the tables in decide_test.go list their rules case by case.
//  4. write.go sends the writes. facts.go and trouble.go make the Report for "healthcert fleet",
//     and reporter.go keeps it in the service "healthcert".
//
// "Cannot tell" passes and does not warn, because only_passing and consul-template drop a service that warns.
//
// # Limits
//
// Consul may be in a container or on another host, and so may not reach what the heartbeat reaches. That is why
// each TCP check has a trial first. If Consul reaches none of the agent's addresses, or only a forwarder, a killed
// agent leaves DNS only while the heartbeat runs.
//
// If a TCP check begins to fail while the agent answers, as behind a new firewall rule, the agent is out of DNS
// until the heartbeat takes the check off. If no heartbeat is running, the agent stays out.
//
// While the heartbeat has no valid token, Consul copies none of its checks to the catalog, so a dead
// agent stays in DNS.
//
// Consul copies a change of a check's text to the catalog and its UI only every few minutes.
// /v1/agent/checks on the node has the current text.
package heartbeat
