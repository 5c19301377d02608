package coord

var ReadLatest = readLatest

const LastClaimNumber = maxClaimNumber
